"""pyproject.toml must name every package that the source imports, and every package that it is made of."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PYPROJECT["tool"]["setuptools"]["package-dir"].values()
SOURCES = [file.relative_to(ROOT) for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")]

STANDARD = {*sys.stdlib_module_names, "compression"}  # Python 3.14 added the last.
# The modules that are not named after their distribution.
DISTRIBUTIONS = {
    "backports": "backports-zstd",
    "fasttext": "fasttext-predict",
    "pynvml": "nvidia-ml-py",
    "yaml": "pyyaml",
}
# Each of these is imported only by the one file, and only after `curate_table` was given one of its tables.
CALLERS_OWN = {
    ("datasets", "flows/table/arrow_tables.py"),
    ("pandas", "flows/table/pandas_frames.py"),
    ("polars", "flows/table/polars_frames.py"),
}


def names(requirements):
    """Normalised, and without the suffix that names a version of CUDA."""
    found = (re.match(r"[\w.-]+", requirement)[0].lower() for requirement in requirements)
    return {re.sub(r"-(cu\d+|cuda\d+x)$", "", re.sub(r"[_.]", "-", name)) for name in found}


def imported_distributions(file):
    for node in ast.walk(ast.parse((ROOT / file).read_bytes())):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules = [node.module]
        else:
            continue
        for top in {module.partition(".")[0] for module in modules} - STANDARD:
            yield DISTRIBUTIONS.get(top, top.lower().replace("_", "-"))


def test_every_imported_package_is_declared():
    project = PYPROJECT["project"]
    extras = {extra: names(requirements) for extra, requirements in project["optional-dependencies"].items()}
    assert extras["cuda12"] == extras["cuda13"]
    declared = names(project["dependencies"]).union(*(extras[extra] for extra in extras.keys() - {"dev"}))
    missing = {
        name: file
        for file in SOURCES
        for name in imported_distributions(file)
        if name not in declared and (name, str(file)) not in CALLERS_OWN
    }
    assert not missing, "Add these to the dependencies in pyproject.toml, or to an extra."
    assert not declared & {name for name, _ in CALLERS_OWN}


def test_every_dependency_has_a_tested_version():
    pinned = names(re.findall(r"^\S+==", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    assert names(PYPROJECT["project"]["dependencies"]) <= pinned, "Add them to constraints.txt."


def test_the_listed_packages_are_the_folders():
    # A folder that holds only data, such as the built-in recipes, must be listed too.
    patterns = ["*.py", *PYPROJECT["tool"]["setuptools"]["package-data"]["*"]]
    files = [file for folder in FOLDERS for pattern in patterns for file in (ROOT / folder).rglob(pattern)]
    folders = {".".join(["shardwise", *file.parent.relative_to(ROOT).parts]) for file in files}
    assert set(PYPROJECT["tool"]["setuptools"]["packages"]) == folders
