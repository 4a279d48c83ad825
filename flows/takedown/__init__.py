"""`shardwise remove`: taking records out of a published output. Start reading at `removal.py`."""
