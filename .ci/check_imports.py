"""Fail when an import points the wrong way or closes a circle. docs/architecture.md has the rules."""

import ast
import graphlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

ORCHESTRATION = ["prefect", "prefect_dask", "distributed"]
FORBIDDEN = {
    "tasks": ["shardwise.flows", *ORCHESTRATION],
    "tasks/kernels": ["shardwise", "dask"],
    "infra": ["shardwise.flows", "shardwise.tasks", *ORCHESTRATION],
    "loader": [
        *("shardwise.flows", "shardwise.tasks", "shardwise.infra.cluster", "shardwise.infra.state"),
        *(*ORCHESTRATION, "dask", "numba", "torch"),
    ],
}
# General code names no step: outside their own folder, only the list of steps may be imported.
FORBIDDEN["tasks"].append("shardwise.tasks.steps")
FORBIDDEN["flows"] = ["shardwise.tasks.steps"]
ALLOWED = {
    "flows": ["shardwise.tasks.steps.Steps", "shardwise.tasks.steps.spelled_out"],
    "tasks/steps": ["shardwise.tasks.steps"],
    "tasks/kernels": ["shardwise.tasks.kernels"],
    "infra/cluster": ORCHESTRATION,
}


def imports(file: Path, package: str) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


def applies(rules: dict[str, list[str]], file: Path, module: str) -> bool:
    names = (name for folder, names in rules.items() if file.is_relative_to(folder) for name in names)
    return any(f"{module}.".startswith(f"{name}.") for name in names)


def module_name(file: Path) -> str:
    return ".".join(["shardwise", *file.with_suffix("").parts]).removesuffix(".__init__")


def violations(root: Path) -> Iterator[str]:
    """Imports inside functions and for type checking count too."""
    files = sorted({path.relative_to(root) for folder in FORBIDDEN for path in (root / folder).rglob("*.py")})
    graph: dict[str, set[str]] = {module_name(file): set() for file in files}
    for file in files:
        for line, name in imports(root / file, ".".join(["shardwise", *file.parent.parts])):
            if applies(FORBIDDEN, file, name) and not applies(ALLOWED, file, name):
                yield f"{file}:{line}: must not import {name}"
            graph[module_name(file)].add(name if name in graph else name.rpartition(".")[0])
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"These modules import each other in a circle: {' <- '.join(error.args[1])}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or None)
