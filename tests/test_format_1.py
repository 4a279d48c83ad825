"""`saved/format-1` was written in format version 1. Every later release must open it: never remake it."""

import shutil
from pathlib import Path

import inline
import pytest
from corpora import write_jsonl
from vocabularies import read_pair

from shardwise.flows import InputError
from shardwise.flows.cli.export import export_tokens
from shardwise.flows.cli.status import show_status
from shardwise.flows.cli.verify import show_verification
from shardwise.flows.cli.why import show_why
from shardwise.infra.output.manifest import published_manifest
from shardwise.loader import Records, Tokens

PAGE = " ".join(f"w{n}" for n in range(40))
SEQUENCES = [list(range(41)), [1, 2, 40], [3, 40]]


@pytest.fixture
def out(tmp_path):
    return str(shutil.copytree(Path(__file__).parent / "saved/format-1", tmp_path / "out"))


def test_its_files_open(out, tmp_path):
    show_verification(out)
    assert published_manifest(out).counts.model_dump() == {"read": 6, "kept": 3, "removed": 2, "rejected": 1}
    assert list(Records(out)) == [
        {"id": "r0", "text": PAGE},
        {"id": "r1", "text": "w1 w2"},
        {"id": "r4", "text": "w3"},
    ]
    assert [ids.tolist() for ids in Tokens(out)] == SEQUENCES
    export_tokens(out, str(tmp_path / "all"), "megatron")
    assert read_pair(tmp_path / "all") == SEQUENCES


@pytest.mark.parametrize(
    ("id", "verdict"),
    [("r1", "was kept"), ("r2", "removed by exact"), ("r3", "Its twin is r0"), ("in.jsonl:6", "broken JSON")],
)
def test_its_audit_opens(out, capsys, id, verdict):
    show_why(out, id)
    assert verdict in capsys.readouterr().out


def test_its_state_opens_and_takes_another_run(out, tmp_path, capsys):
    show_status(out, None)
    printed = capsys.readouterr().out
    assert "Run 1: finished" in printed
    assert "fuzzy-settle" in printed

    source = write_jsonl(tmp_path / "new.jsonl", ["one", "one"])
    with pytest.raises(InputError, match="no longer among the inputs"):
        inline.curate([source], out)
    assert inline.curate([source], out, forget_missing=True).counts.kept == 1
    show_verification(out)
    show_status(out, None)
    assert "Run 2: finished" in capsys.readouterr().out
