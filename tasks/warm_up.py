"""Loading what nearly every run needs, before any task is timed or any worker is forked."""

import pyarrow as pa

from .kernels.dedup import matching, minhash
from .kernels.text import lifting


def warm_up() -> None:
    for kernels in lifting, minhash, matching:
        kernels.warm()
    pa.array([0])  # PyArrow imports pandas for its first array, if pandas is installed.
