"""The examples of "Adding a step" in docs/architecture.md, put into a copy of the package."""

import json
import re
import shutil
from pathlib import Path

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reports import Report

from shardwise.tasks.step import CorpusStep
from shardwise.tasks.steps import Steps

ROOT = Path(__file__).parents[3]
PAGES = [
    ("a", "one"),
    ("a", "LOUD"),
    ("a", "one"),
    ("b", "Two"),
    ("a", "three"),
    ("a", "four"),
    ("b", "five"),
]


@pytest.fixture
def extended(shardwise, tmp_path):
    """The `shardwise` command, with the two steps."""
    package = tmp_path / "copy/shardwise"
    for folder in ("flows", "tasks", "infra", "loader"):
        shutil.copytree(ROOT / folder, package / folder)
    section = (ROOT / "docs/architecture.md").read_text().partition("## Adding a step")[2]
    files = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", section, re.DOTALL))
    assert list(files) == [f"tasks/steps/{name}.py" for name in ("shouting", "per_site", "__init__")]
    listing = (package / "tasks/steps/__init__.py").read_text()
    for line, following in re.findall(r"(.+)  # above: (.+)", files["tasks/steps/__init__.py"]):
        listing, count = re.subn(rf"(?m)^(?= *{re.escape(following)})", f"{line}\n", listing)
        assert count == 1
    for path, source in (files | {"tasks/steps/__init__.py": listing}).items():
        (package / path).write_text(source)
    shardwise.environment["PYTHONPATH"] = str(package.parent)
    return shardwise


def test_both_examples_work_as_written(extended, tmp_path):
    records = [{"id": n, "site": site, "text": text} for n, (site, text) in enumerate(PAGES)]
    corpora.write_jsonl(tmp_path / "in/1.jsonl", records[:4])
    pq.write_table(pa.Table.from_pylist(records[4:]), tmp_path / "in/2.parquet")
    flags = ["--steps", "shouting,exact,per_site", "--set", "per_site.most=2", "--output-format", "parquet"]

    printed = extended("run", "in", "-o", "out", *flags)

    kept = pq.read_table(tmp_path / "out/data")
    assert kept.select(["id", "capitals", "site_rank"]).equals(
        pa.table({"id": [0, 3, 4, 6], "capitals": [0, 1 / 3, 0, 0], "site_rank": [1, 1, 2, 2]})
    )
    assert [
        (r["id"], r["step"], r["reason"], r["score"], r["twin_id"]) for r in corpora.removed(tmp_path / "out")
    ] == [
        ("1", "shouting", "max_capitals", 1, None),
        ("2", "exact", "identical text", 1, "0"),
        ("5", "per_site", "too many from its site", None, None),
    ]
    assert "removed by per_site" in printed
    assert "1 per_site: too many from its site" in Report(tmp_path / "out").text
    assert "removed by per_site: too many from its site." in extended("why", "out", "5")

    extended("run", "in", "-o", "out", *flags, "--set", "per_site.most=3")
    assert pq.read_table(tmp_path / "out/data")["site_rank"].to_pylist() == [1, 1, 2, 3, 2]
    assert json.loads((tmp_path / "out/manifest.json").read_bytes())["run"]["bytes_scanned"] == 0


def test_the_list_names_each_step_as_it_names_itself_with_record_steps_first():
    assert [step.name for step in Steps.classes()] == list(Steps.model_fields)
    kinds = [issubclass(step, CorpusStep) for step in Steps.classes()]
    assert kinds == sorted(kinds)
