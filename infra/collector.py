"""Python's cycle collector, set for our own processes."""

import gc


def collect_less_often() -> None:
    """By default it takes half the time of importing Prefect, and much of that of parsing short records."""
    gc.set_threshold(100_000)
