"""Tunes Python's garbage collector in the processes that Shardwise owns."""

import gc


def collect_less_often() -> None:
    """By default it takes half the time of importing Prefect, and much of the time to parse short records."""
    gc.set_threshold(100_000)
