"""Write the docstrings of the installed packages as JSON Lines: a small real corpus, full of duplicates."""

import ast
import json
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

PACKAGES = ["dask", "distributed", "fsspec", "numba", "numpy", "pyarrow", "sqlalchemy"]


def docstrings(root: Path) -> Iterator[dict[str, str]]:
    for file in sorted(file for package in PACKAGES for file in (root / package).rglob("*.py")):
        if "tests" in file.relative_to(root).parts:
            continue
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
                yield {"id": f"{file.relative_to(root)}#{node.name}", "text": text}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    target = Path(sys.argv[1])
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("w") as out:
        out.writelines(
            json.dumps(record) + "\n" for record in docstrings(Path(sysconfig.get_path("purelib")))
        )
