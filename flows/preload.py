"""Imported by the process that workers fork from, so that they share its modules and compiled kernels."""

import gc

from ..infra.collector import collect_less_often


def _load() -> None:
    import pyarrow as pa

    from ..tasks.kernels import matching, minhash
    from . import flow  # noqa: F401

    minhash.warm()
    matching.warm()
    pa.array([0])  # imports pandas, where that is installed


collect_less_often()
_load()
# Collections would otherwise write to every shared object, and so copy its page into each worker.
gc.freeze()
