"""The images install a wheel, which lacks whatever pyproject.toml or .dockerignore leaves out."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_file_of_the_package_reaches_the_images():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders, patterns = settings["package-dir"].values(), ["*.py", *settings["package-data"]["*"]]
    assert {f"!{folder}" for folder in folders} <= set((ROOT / ".dockerignore").read_text().split())
    for file in (file.relative_to(ROOT) for folder in folders for file in (ROOT / folder).rglob("[!.]*.*")):
        if "__pycache__" not in file.parts:
            assert ".".join(["shardwise", *file.parent.parts]) in settings["packages"], file
            assert any(map(file.match, patterns)), file
