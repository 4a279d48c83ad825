"""The images install a wheel, which lacks whatever pyproject.toml or .dockerignore leaves out."""

import itertools
import re
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_every_file_of_the_package_reaches_the_images():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders, patterns = settings["package-dir"].values(), ["*.py", *settings["package-data"]["*"]]
    assert {f"!{folder}" for folder in folders} <= set((ROOT / ".dockerignore").read_text().split())
    for file in (file.relative_to(ROOT) for folder in folders for file in (ROOT / folder).rglob("[!.]*.*")):
        if "__pycache__" not in file.parts:
            assert ".".join(["shardwise", *file.parent.parts]) in settings["packages"], file
            assert any(map(file.match, patterns)), file


def test_one_service_builds_the_image_that_the_others_share():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"].values()
    ours = [service for service in services if service["image"] == "shardwise"]
    assert sum("build" in service for service in ours) == 1
    assert {service["pull_policy"] for service in ours} == {"never"}


@pytest.mark.parametrize("extra", ["cuda12", "cuda13"])
def test_the_cuda_image_pins_every_requirement_to_a_version_that_it_allows(extra):
    assert '--constraint "/src/docker/constraints-' in (ROOT / "docker/cuda.Dockerfile").read_text()
    assert "!docker/constraints-*.txt" in (ROOT / ".dockerignore").read_text().split()
    pins = dict(
        re.findall(r"^(\S+)==(\S+)", (ROOT / f"docker/constraints-{extra}.txt").read_text(), re.MULTILINE)
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in (extra, "semantic", "html", "postgres")]
    for wanted in map(Requirement, itertools.chain(project["dependencies"], *extras)):
        if wanted.name != "shardwise":
            assert canonicalize_name(wanted.name) in pins, "Run `make pin-cuda`."
            assert pins[canonicalize_name(wanted.name)] in wanted.specifier, "Run `make pin-cuda`."
