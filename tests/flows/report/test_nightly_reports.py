"""A night adds its records to the last run's statistics."""

import gzip
import json
import random
from collections import Counter

import corpora
import numpy as np
import pytest
from corpora import article
from inline import InlinePool, curate
from reports import Report, Warnings

from shardwise.flows.report.sources import SourceSummary
from shardwise.infra.output.manifest import Counts, SourceEntry
from shardwise.tasks.report import allowance, copies, excerpts, totals

STEPS = {"quality": {"rules": [], "min_characters": 3}, "exact": {}, "fuzzy": {}}


def add_night(folder, night):
    """Some new texts, copies and near copies of this and earlier nights' texts, and some that are lost."""
    rng = random.Random(night)
    texts = [article(f"{night}-{n}", 80 + 10 * n) for n in range(8)]
    for _ in range(12):
        n = rng.randrange(8)
        text = article(f"{rng.randint(0, night)}-{n}", 80 + 10 * n)
        texts.append(text + rng.choice(["", f" ending {rng.random()}"]))
    corpora.write_jsonl(folder / f"{night}.jsonl", [*texts, *["x"] * night, {"id": "none"}], f"n{night}-")


def statistics(out):
    (file,) = out.glob(".shardwise/work/report-*/statistics.json")
    return json.loads(file.read_text())


@pytest.fixture
def added(monkeypatch):
    """The number of records in each batch that the report passes over."""
    sizes, add = [], totals.Totals._add_lengths
    monkeypatch.setattr(
        totals.Totals,
        "_add_lengths",
        lambda self, rows, lost: (sizes.append(len(rows)), add(self, rows, lost)),
    )
    return sizes


def test_nights_add_only_their_records_and_equal_a_fresh_run(tmp_path, added, monkeypatch):
    quoted, read = Counter(), excerpts.ExcerptReader.read

    def count(self, records, with_text):
        quoted.update(records.tolist())
        return read(self, records, with_text)

    monkeypatch.setattr(excerpts.ExcerptReader, "read", count)
    for night in range(4):
        add_night(tmp_path / "in", night)
        quoted.clear()
        curate(tmp_path / "in", tmp_path / "out", pool := InlinePool(), steps=STEPS)
        assert len(pool.ran("report")) == 1
    assert added == [21, 22, 23, 24]
    last_night = len(quoted)
    quoted.clear()
    curate(tmp_path / "in", tmp_path / "fresh", steps=STEPS)
    assert statistics(tmp_path / "out") == statistics(tmp_path / "fresh")
    assert last_night < len(quoted)
    twins = Counter(row["twin_id"] for row in corpora.removed(tmp_path / "out") if row["twin_id"])
    shown = statistics(tmp_path / "out")["most_copied"]
    assert [(count, exact) for count, exact, _ in shown] == [(n, True) for _, n in twins.most_common(8)]
    assert all(twins[twin["id"]] == count for count, _, twin in shown)


@pytest.mark.parametrize("change", ["source", "option", "damage"])
def test_statistics_that_no_longer_hold_are_not_taken_over(tmp_path, added, change):
    for night in range(2):
        add_night(tmp_path / "in", night)
    curate(tmp_path / "in", tmp_path / "out", steps=STEPS)
    steps = STEPS | ({"fuzzy": {"threshold": 0.99}} if change == "option" else {})
    if change == "source":  # It has as many records as before.
        corpora.write_jsonl(tmp_path / "in/0.jsonl", ["the same"] * 21)
    if change == "damage":
        (file,) = tmp_path.glob("out/.shardwise/work/report-*/carried.json")
        file.write_text(file.read_text().replace('"count": 2', '"count": 7'))
    add_night(tmp_path / "in", 2)
    for out in ("out", "fresh"):
        curate(tmp_path / "in", tmp_path / out, steps=steps)
    assert added == [43, 66, 66]
    assert statistics(tmp_path / "out") == statistics(tmp_path / "fresh")


@pytest.fixture
def deepest(monkeypatch):
    """The furthest byte of each source at which the report has read a text."""
    found, read = Counter(), excerpts.ExcerptReader.read

    def note(self, records, with_text):
        wanted = records[with_text]
        for source, row in zip(self._corpus.source_of(wanted), self._corpus.rows.take(wanted), strict=True):
            found[source] = max(found[source], int(row["stop"]))
        return read(self, records, with_text)

    monkeypatch.setattr(excerpts.ExcerptReader, "read", note)
    for name, size in ("_ALWAYS_READ", 0), ("_LEAST", 20_000), ("_SHARE", 0), ("_NEXT_TO_NOTHING", 1000):
        monkeypatch.setattr(allowance, name, size)
    return found


def write_gzip(path, texts):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress("".join(json.dumps({"text": text}) + "\n" for text in texts).encode()))


def test_compressed_sources_are_quoted_near_their_start(tmp_path, deepest):
    early = [text for n in range(5) for text in (article(n), f"{article(n)} again")]
    late = [article(5), f"{article(5)} and a few more words than the others"]
    write_gzip(tmp_path / "in/0.jsonl.gz", ["x", *early, *(article(n) for n in range(10, 99)), *late])
    write_gzip(tmp_path / "in/1.jsonl.gz", ["y", "z", article(100, 9000), *["x"] * 100])
    curate(tmp_path / "in", tmp_path / "out", observer=Warnings(), steps=STEPS)
    report = Report(tmp_path / "out")
    assert 0 < deepest.total() <= 20_000
    assert report.within("ins") == ["again"] * 5
    assert report.text.count("Not read") == report.text.count("0.jsonl.gz:101Not read") == 1
    lowest = min(row["score"] for row in corpora.removed(tmp_path / "out") if row["step"] == "fuzzy")
    assert f"score of all is {lowest:.3f}" in report.text


def test_a_night_keeps_old_quotations_and_does_not_go_deep_into_old_sources(tmp_path, deepest):
    write_gzip(tmp_path / "in/0.jsonl.gz", ["popular", "popular", article(1, 9000), "deep"])
    curate(tmp_path / "in", tmp_path / "out", steps=STEPS)
    deepest.clear()
    write_gzip(tmp_path / "in/1.jsonl.gz", ["popular", "deep"])
    curate(tmp_path / "in", tmp_path / "out", observer=Warnings(), steps=STEPS)
    assert list(deepest) == [1]
    assert "2 removed as its copies 0.jsonl.gz:1popular" in Report(tmp_path / "out").text
    assert "1 removed as its copies 0.jsonl.gz:4Not read" in Report(tmp_path / "out").text


def test_reasons_beyond_those_that_are_told_apart_are_still_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(totals, "_MOST_CAUSES", 1)
    source = corpora.write_jsonl(tmp_path / "in.jsonl", [article(1), "x", *[{"id": "none"}] * 3, "y"])
    curate(source, tmp_path / "out", steps=STEPS, read={"max_rejected": 1})
    assert "2 quality: characters below 3" in Report(tmp_path / "out").text
    assert "3 more records had rarer reasons" in Report(tmp_path / "out").text


def test_a_count_of_copies_that_may_be_too_low_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "_MOST_TWINS", 2)
    for night, texts in enumerate([list("aaabbbcc"), list("cccc")]):
        corpora.write_jsonl(tmp_path / f"in/{night}.jsonl", texts, f"n{night}-")
        curate(tmp_path / "in", tmp_path / "out", observer=Warnings(), steps={"exact": {}})
    remarks = [text for text in Report(tmp_path / "out").within("b") if "its copies" in text]
    assert remarks == ["At least 4 removed as its copies", "2 removed as its copies"]


@pytest.mark.parametrize("seed", range(10))
def test_counts_of_copies_are_true_and_no_common_twin_is_lost(monkeypatch, seed):
    monkeypatch.setattr(copies, "_MOST_TWINS", 20)
    rng, counts, truth = np.random.default_rng(seed), copies.CopyCounts(), Counter()
    for night in range(30):
        firsts = range(300 * night, 300 * night + 300, 100)
        batches = [(first, np.append(rng.integers(first + 100, size=9), first // 3000)) for first in firsts]
        counts = counts.plus(firsts[0], batches.copy)
        truth.update(twin for _, twins in batches for twin in twins.tolist())
        listed = counts.commonest(100)
        assert len(listed) <= 22
        assert all(count == truth[twin] if exact else count <= truth[twin] for twin, count, exact in listed)
        assert night or all(exact for _, _, exact in listed)
        assert {twin for twin, n in truth.items() if n > truth.total() / 20} <= {twin for twin, *_ in listed}


def test_the_leader_keeps_its_exact_count_among_many_twins_with_one_copy(monkeypatch):
    monkeypatch.setattr(copies, "_MOST_TWINS", 20)
    counts = copies.CopyCounts().plus(0, [(0, np.zeros(3, np.int64))].copy)
    for first in range(1000, 3000, 100):
        counts = counts.plus(first, [(first, first - 100 + np.arange(50))].copy)
    assert counts.floor > 3
    assert counts.commonest(1) == [(0, 3, True)]


def test_of_many_sources_only_those_that_are_shown_are_held():
    def source(n):
        kept = n * 37 % 1000
        counts = Counts(read=1000, kept=kept, removed=1000 - kept)
        entry = SourceEntry(uri=f"/data/part{n % 3}/{n}.jsonl", size=2, fingerprint="", counts=counts)
        return entry, {"kept": kept, "exact": 1000 - kept}

    summary = SourceSummary(map(source, range(1000)))
    assert (summary.count, summary.size, summary.folder) == (1000, 2000, "/data/")
    assert [row.entry.counts.kept for row in summary.worst] == list(range(30))
    *named, more = summary.warnings()
    assert [warning.split()[2] for warning in named] == ["1,000", "999", "998", "997", "996"]
    assert more == "495 more sources lost most of their records"
