inputs: [raw]
output: curated
memory: 4GB
steps:
  exact:
  fuzzy: {threshold: 0.8}
allow:
  outputs: [trials]
