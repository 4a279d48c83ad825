"""Records and tokens by split, source and language: in the manifest, the card and the report."""

from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq
import pytest
from corpora import write_jsonl
from inline import InlinePool, curate
from reports import Report, Warnings
from vocabularies import byte_level, prose, read_pair, save

from shardwise.flows import Recipe
from shardwise.flows.card import totals
from shardwise.flows.cli.terminal import show_summary
from shardwise.flows.report import tables
from shardwise.infra.attempts import TaskError
from shardwise.infra.output.manifest import published_manifest
from shardwise.infra.output.writers import read_records
from shardwise.tasks.card import census


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    tokenizer = save(tmp_path_factory.mktemp("tokenizer"), byte_level())
    split = {"validation": 0.3, "test": 0.1}
    return {"exact": {}, "split": split, "tokenize": {"tokenizer": tokenizer, "mask": "assistant"}}


def add_source(folder, number, count=15):
    def record(n):
        turns = [
            {"role": "user", "content": f"q{number}x{n}"},
            {"role": "assistant", "content": prose(n, 1 + n % 3)},
        ]
        return {"messages": turns} | [{"language": f"l{n % 7}"}, {"lang": "de"}, {}][n % 3]

    records = list(map(record, range(count)))
    write_jsonl(folder / f"{number:02}.jsonl", records + records[:2])
    return folder


def recounted(out, manifest):
    """From the published files, one record at a time."""
    found = defaultdict(lambda: np.zeros(3, int))
    beside = map(manifest.beside_data, ("places.parquet", "bin", "mask"))
    for data, places, ids, mask in zip(manifest.data, *beside, strict=True):
        sources = pq.read_table(out / places.path)["source"].to_pylist()
        sequences, losses = read_pair((out / ids.path).with_suffix("")), iter((out / mask.path).read_bytes())
        for record, source, tokens in zip(
            read_records(str(out / data.path)), sources, sequences, strict=True
        ):
            sums = 1, len(tokens), sum(next(losses) for _ in tokens)
            for key in ("all", source, record.get("language") or record.get("lang") or "(unknown)"):
                found[key, data.split] += sums
    return {key: sums.tolist() for key, sums in found.items()}


def stated(manifest):
    groups = {"all": manifest.totals, **manifest.languages, **{s.uri: s.totals for s in manifest.sources}}
    return {
        (key, split): [part.records, part.tokens, part.loss_tokens]
        for key, splits in groups.items()
        for split, part in splits.items()
    }


def card_text(out):
    return (out / "README.md").read_text().partition("# Data card")[2].partition("<!--")[0]


@pytest.mark.parametrize("format", ["jsonl.zst", "parquet"])
def test_totals_equal_a_recount_whatever_the_shard_size(tmp_path, steps, format, monkeypatch):
    monkeypatch.setattr(census, "_MASK_BYTES", 100)
    for number, count in enumerate([15, 0, 30, 1]):
        add_source(tmp_path / "in", number, count)
    for name, size in ("whole", None), ("cut", "3KB"):
        out = tmp_path / name
        curate(tmp_path / "in", out, steps=steps, output_format=format, shard_size=size)
        manifest = published_manifest(str(out))
        assert stated(manifest) == recounted(out, manifest)
    assert len(manifest.data) > 6
    assert card_text(tmp_path / "whole") == card_text(out)

    tokens, with_loss = manifest.tokenizer.tokens, manifest.tokenizer.loss_tokens
    assert 0 < with_loss < tokens
    assert f"| all | 46 | {tokens:,} | {with_loss:,} |" in card_text(out)
    assert {f"{tokens:,}", f"{with_loss:,}", "validation", "de"} <= set(Report(out).within("td"))


def test_a_night_counts_only_its_own_files(tmp_path, steps, capsys):
    out = tmp_path / "out"
    before = curate(add_source(tmp_path / "in", 0), out, steps=steps)
    after = curate(add_source(tmp_path / "in", 1), out, pool := InlinePool(), steps=steps)
    counted = {span.extent.label for attempt in pool.ran("card") for span in attempt.spans}
    assert counted == {entry.path for entry in after.data} - {entry.path for entry in before.data}
    assert stated(after) == recounted(out, after)

    show_summary(after, Recipe(inputs=tmp_path / "in", output=out))
    with_loss = sum(part.loss_tokens for part in after.totals.values())
    assert f"the loss covers {with_loss:,} of them" in capsys.readouterr().out


def test_sources_and_languages_that_are_not_listed_are_summed(tmp_path, steps, monkeypatch):
    monkeypatch.setattr(tables, "_LISTED", 2)
    monkeypatch.setattr(totals, "_MOST_LANGUAGES", 3)
    for number in range(5):
        add_source(tmp_path / "in", number, 6 + 3 * number)
    manifest = curate(tmp_path / "in", tmp_path / "out", steps={"exact": {}, "tokenize": steps["tokenize"]})
    assert list(manifest.languages) == ["de", "l0", "l3", "(other)", "(unknown)"]
    sections = {part.split()[0]: part for part in card_text(tmp_path / "out").split("## ")[1:]}
    for title, names in {
        "Sources": ["`04.jsonl`", "`03.jsonl`", "3 more sources"],
        "Languages": ["`de`", "`l0`", "other languages", "unknown"],
    }.items():
        rows = [line[2:-2].split(" | ") for line in sections[title].splitlines() if line.startswith("| ")][1:]
        assert [row[0] for row in rows] == names
        sums = [sum(int(row[n].replace(",", "")) for row in rows) for n in (1, 2)]
        assert sums == [manifest.counts.kept, manifest.tokenizer.tokens]


def test_the_data_is_published_even_if_it_cannot_be_counted(tmp_path, steps):
    pool = InlinePool(lambda attempt: TaskError("broken") if attempt.name.startswith("card") else None)
    manifest = curate(add_source(tmp_path / "in", 0), tmp_path / "out", pool, said := Warnings(), steps=steps)
    assert any("README.md has no column types" in text for text in said)
    assert {split: part.records for split, part in manifest.totals.items()} == manifest.splits
    assert manifest.totals["train"].tokens is None
    assert "| all | 15 |" in card_text(tmp_path / "out")
