"""Imported by the process that workers fork from, so that they share its modules and compiled kernels."""

from ..infra.heap import collect_less_often, importing


def _load() -> None:
    import prefect_dask.client  # noqa: F401

    from ..infra.cluster import task  # noqa: F401
    from ..infra.cluster.sidecar import tell_driver_of_compiling
    from ..infra.compiling import compile_in_a_child
    from ..tasks.card import census  # noqa: F401
    from ..tasks.match import duplicates  # noqa: F401
    from ..tasks.read import survey  # noqa: F401
    from ..tasks.report import statistics  # noqa: F401
    from ..tasks.scan import stage as scan  # noqa: F401
    from ..tasks.warm_up import warm_up
    from ..tasks.write import stage as write  # noqa: F401

    compile_in_a_child(warm_up, tell_driver_of_compiling)


collect_less_often()
with importing():
    _load()
