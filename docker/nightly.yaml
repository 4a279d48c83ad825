inputs: [s3://corpus/raw/]
output: s3://corpus/curated
scheduler: tcp://scheduler:8786
state_db: postgresql://shardwise@postgres/shardwise  # the password is in PGPASSWORD
steps:
  exact:
  fuzzy: {threshold: 0.8}
allow:
  outputs: [s3://corpus/trials/]
