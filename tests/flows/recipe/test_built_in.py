import subprocess
import sys

import corpora
import pytest
from inline import curate
from typer.testing import CliRunner

from shardwise.flows.cli import app
from shardwise.flows.recipe.loading import build_recipe


@pytest.mark.parametrize("name", ["dedup", "web", "chat", "sft", "crawl"])
def test_a_printed_recipe_is_the_recipe(tmp_path, name):
    (copy := tmp_path / "mine.yaml").write_text(CliRunner().invoke(app, ["recipe", name]).stdout)
    flags = {"inputs": "a", "output": "b"}
    assert build_recipe(str(copy), flags) == build_recipe(name, flags)


def test_the_chat_recipe_keeps_a_short_answer(tmp_path):
    records = [{"id": answer, "instruction": "Six times seven?", "output": answer} for answer in ("42", "{}")]
    source = corpora.write_jsonl(
        tmp_path / "in.jsonl", [*records, {"id": "-", "instruction": "", "output": " "}]
    )
    curate(source, tmp_path / "out", steps=build_recipe("chat", {"inputs": "a", "output": "b"}).steps)
    assert corpora.kept(tmp_path / "out") == records


def test_steps_load_nothing_until_they_run():
    heavy = "{'numba', 'ftfy', 'fasttext', 'shardwise.tasks.steps.pii.patterns'}"
    code = f"import sys, shardwise.tasks.steps; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
