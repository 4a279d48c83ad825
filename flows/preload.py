"""Imported by the process that workers fork from, so that they share its modules and compiled kernels."""

import gc

from ..tasks.kernels import matching, minhash
from . import flow  # noqa: F401

minhash.warm()
matching.warm()
# Collections would otherwise write to every shared object, and so copy its page into each worker.
gc.freeze()
