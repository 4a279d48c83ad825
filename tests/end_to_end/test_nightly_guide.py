"""The commands of docs/nightly.md."""

import json
import re
import subprocess
from pathlib import Path

from corpora import article, kept_ids, removed, write_jsonl
from usage import SHARDWISE

GUIDE = Path(__file__).parents[2] / "docs/nightly.md"


def pages(**seeds):
    return [{"id": id, "url": f"https://example.org/{id}", "text": article(n)} for id, n in seeds.items()]


def test_the_guide_runs(shardwise, tmp_path):
    write_jsonl(tmp_path / "project/test.jsonl", [article(0)])
    write_jsonl(tmp_path / "project/raw/2026-01.jsonl", pages(leak=0, harbour=1, garden=2))
    write_jsonl(tmp_path / "incoming/2026-02.jsonl", pages(mirror=1, copy=2, market=3))
    environment = shardwise.environment | {"PATH": f"{SHARDWISE.parent}:{shardwise.environment['PATH']}"}
    recipe, *blocks = re.findall(r"```\w+\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    (tmp_path / "project/nightly.yaml").write_text(recipe)
    script = "echo NEXT-BLOCK\n".join(blocks)  # A reader types them all into one terminal.
    printed = subprocess.check_output(["bash", "-e", "-c", script], env=environment, cwd=tmp_path, text=True)

    first, second, takedown, moved, log = " ".join(printed.split()).split("NEXT-BLOCK")
    assert "This run added 2 records" in first
    assert "This run added 1 record, dropped 0" in second
    assert "taken down" in takedown
    assert "This run added 0 records, dropped 0" in moved
    assert "1 archived" in log
    assert "OK:" in log
    out = tmp_path / "moved/corpus"
    assert kept_ids(out) == ["garden", "market"]
    assert {row["id"] for row in removed(out)} == {"leak", "harbour", "mirror", "copy"}
    assert json.loads((out / "manifest.json").read_text())["counts"]["read"] == 6
