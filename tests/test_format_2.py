"""`saved/format-2` was written in format version 2. Every later release must open it: never remake it."""

import shutil
from pathlib import Path

import inline
import pytest
from corpora import write_jsonl
from reports import Warnings
from vocabularies import read_pair

from shardwise.flows.cli.export import export_tokens
from shardwise.flows.cli.status import show_status
from shardwise.flows.cli.verify import show_verification
from shardwise.flows.cli.why import show_why
from shardwise.infra.output.manifest import published_manifest
from shardwise.loader import Packed, Records, Tokens

SPLITS = {"train": [1, 4, 5], "validation": [2, 3], "test": [6]}
USER, ASSISTANT, END = 40, 41, 42


@pytest.fixture
def out(tmp_path):
    return str(shutil.copytree(Path(__file__).parent / "saved/format-2", tmp_path / "out"))


def record(n):
    turns = [{"role": "user", "content": f"w{n} w20"}, {"role": "assistant", "content": f"w{n + 10}"}]
    return {"id": f"r{n}", "language": "en" if n % 3 else "de", "messages": turns}


def ids(n):
    return [USER, n, 20, END, ASSISTANT, n + 10, END]


@pytest.mark.parametrize("split", SPLITS)
def test_its_splits_open_with_their_masks(out, tmp_path, split):
    numbers = SPLITS[split]
    assert list(Records(out, split)) == list(map(record, numbers))
    assert [tokens.tolist() for tokens in Tokens(out, split)] == list(map(ids, numbers))
    labels = sorted(row["labels"].tolist() for row in Packed(Tokens(out, split), length=7))
    assert labels == [[-100] * 5 + [n + 10, END] for n in numbers]
    export_tokens(out, str(tmp_path / split), "megatron", split)
    assert read_pair(tmp_path / split) == list(map(ids, numbers))


def test_its_manifest_and_card_open(out, tmp_path):
    show_verification(out)
    manifest = published_manifest(out)
    assert manifest.format_version == 2
    assert manifest.counts.model_dump() == {"read": 9, "kept": 6, "removed": 2, "rejected": 1}
    assert manifest.totals["train"].model_dump() == {"records": 3, "tokens": 21, "loss_tokens": 6}
    opened = pytest.importorskip("datasets").load_dataset(out, cache_dir=str(tmp_path / "cache"))
    assert {split: rows.to_list() for split, rows in opened.items()} == {
        split: list(map(record, numbers)) for split, numbers in SPLITS.items()
    }


@pytest.mark.parametrize(
    ("id", "verdict"),
    [
        ("r3", "of data/validation-"),
        ("r7", "Its twin is r1"),
        ("r8", "no answer"),
        ("in.jsonl:9", "broken JSON"),
    ],
)
def test_its_audit_opens(out, capsys, id, verdict):
    show_why(out, id)
    assert verdict in capsys.readouterr().out


def test_its_state_opens_and_takes_another_run(out, tmp_path, capsys):
    show_status(out, None)
    assert "split-assign" in capsys.readouterr().out

    source = write_jsonl(tmp_path / "new.jsonl", ["one", "one"])
    assert (
        inline.curate([source], out, observer=(warnings := Warnings()), forget_missing=True).counts.kept == 1
    )
    assert not [text for text in warnings if "README" in text]  # Its card is known as ours, and unedited.
    show_verification(out)
    show_status(out, None)
    assert "Run 2: finished" in capsys.readouterr().out
