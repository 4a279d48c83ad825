"""Fail when an import points the wrong way. The rules are those of docs/architecture.md."""

import ast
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
ALLOWED = {"tasks/kernels": ["shardwise.tasks.kernels"], "infra/cluster": ORCHESTRATION}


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


def violations(root: Path) -> Iterator[str]:
    for path in sorted({path for folder in FORBIDDEN for path in (root / folder).rglob("*.py")}):
        file = path.relative_to(root)
        for line, module in imports(path, ".".join(["shardwise", *file.parent.parts])):
            if applies(FORBIDDEN, file, module) and not applies(ALLOWED, file, module):
                yield f"{file}:{line}: must not import {module}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or None)
