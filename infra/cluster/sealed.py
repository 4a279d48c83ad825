"""Calls that stay bytes until they reach a worker.

Dask's scheduler unpickles every task. Were they not sealed, it would import Prefect and all of Shardwise:
seconds of start-up and 150 MB of the budget. This module must therefore stay light.
"""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle


def seal(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bytes:
    return cloudpickle.dumps(functools.partial(function, *args, **kwargs))


def call(sealed: bytes) -> Any:
    return pickle.loads(sealed)()
