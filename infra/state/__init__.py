"""The state database: runs, sources, shards and attempts."""
