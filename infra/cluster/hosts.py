"""A Dask cluster that someone else started: whether its workers can do the work, and how large it is."""

import asyncio
import importlib.metadata
import uuid
from collections.abc import Sequence
from dataclasses import replace

import httpx
from prefect.settings import get_current_settings

from .. import storage
from ..budget import Budget
from ..errors import InputError
from .runner import flow_client


def check_workers(work: str, sources: Sequence[str]) -> None:
    """Refuse a cluster with a worker that would fail every task. Workers that join later are not checked."""
    folder = storage.join(work, f"probe-{uuid.uuid4().hex[:16]}")
    storage.write_bytes(marker := storage.join(folder, "probe"), b"")
    try:
        arguments = _version(), get_current_settings().api.url, [marker, *sources]
        faults = flow_client().run(asyncio.to_thread, _find_fault, *arguments, on_error="return")
    finally:
        storage.remove_folder(folder)
    for worker, fault in faults.items():
        if isinstance(fault, OSError):  # The worker has left meanwhile.
            continue
        if isinstance(fault, BaseException):
            fault = f"cannot load Shardwise ({fault!r}). Install the same version on every host"
        if fault:
            raise InputError(f"The Dask worker {worker} {fault}.")


def cluster_budget(budget: Budget, workers: int | None) -> Budget:
    """Size shards and arrays for the cluster's workers, rather than for the driver's machine."""
    found = flow_client().scheduler_info(n_workers=-1).get("workers", {}).values()
    limits = [worker["memory_limit"] for worker in found if worker["memory_limit"]]
    count, each = workers or len(found) or budget.workers, min(limits, default=budget.worker_memory)
    return replace(budget, memory=count * each, workers=count, worker_memory=each)


def _version() -> str:
    return importlib.metadata.version("shardwise")


def _find_fault(version: str, api: str, uris: Sequence[str]) -> str | None:
    if _version() != version:
        return f"has Shardwise {_version()}, not {version}. Install the same version on every host"
    for uri in uris:
        try:
            cause = None if storage.info(uri) else "it is not there"
        except OSError as error:
            cause = error.strerror
        except InputError as error:  # It lacks the package for that address.
            return f"cannot read {uri}. {error}".rstrip(".")
        if cause:
            return (
                f"cannot see {uri}: {cause}. Inputs, output and work folder must be on a server, with its "
                "keys set on every host, or on a disk that all hosts mount at the same path"
            )
    try:
        httpx.get(f"{api.rstrip('/')}/health", timeout=30, verify=False)  # Any answer will do.
    except httpx.TransportError:
        return (
            f"cannot reach the Prefect server at {httpx.URL(api).copy_with(userinfo=b'')}. "
            "Set PREFECT_API_URL to a server that all hosts can reach"
        )
    return None
