"""The schema. It must equal what the migrations build, which a test checks."""

from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Integer, MetaData, Table, Text

REVISION = "0001"
VERSION_TABLE = "shardwise_version"  # not Alembic's default: the database may be shared with Prefect

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("output", Text, nullable=False, index=True),  # empty in an output's own database
    Column("status", Text, nullable=False),  # running, finished, failed, stopped
    Column("error", Text),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("memory", BigInteger, nullable=False),
    Column("workers", Integer, nullable=False),
    Column("worker_memory", BigInteger, nullable=False),
)

sources = Table(
    "sources",
    metadata,
    Column("run_id", Integer, ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("uri", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("fingerprint", Text, nullable=False),
)

shards = Table(
    "shards",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", Integer, ForeignKey("runs.id"), nullable=False, index=True),
    Column("parent_id", Integer),
    Column("stage", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("spans", JSON, nullable=False),  # [key, start, stop] for each
    Column("size", BigInteger, nullable=False),
    Column("status", Text, nullable=False),  # pending, running, done, split, failed, abandoned
    Column("result", JSON(none_as_null=True)),  # null again once pruned
    Column("folder", Text),  # repeated from the result, as PostgreSQL cannot query JSON that holds \u0000
    Column("given_up", Text),  # why the shard's only record was rejected
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("shard_id", Integer, ForeignKey("shards.id"), nullable=False, index=True),
    Column("worker", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("outcome", Text),  # done, died, failed, withdrawn
    Column("cause", Text),
    Column("peak_memory", BigInteger),
)
