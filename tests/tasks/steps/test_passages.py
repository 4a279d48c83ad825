"""`passages` gives what a plain, slow reading of its rule gives, whatever the shards and the nights."""

import json
import random
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import SHARED, article, kept, removed, result, write_jsonl
from inline import InlinePool, curate
from reports import Warnings

from shardwise.flows.cli.verify import show_verification
from shardwise.flows.cli.why import show_why
from shardwise.infra.attempts import Death
from shardwise.infra.budget import Budget
from shardwise.tasks.kernels.dedup.passages import RECORD_BITS, rank_holders
from shardwise.tasks.steps.passages import texts as step_texts

FOOTER = "\n".join(article(f"footer {n}", 12) for n in range(3))


def by_the_rule(texts, min_characters=200, max_line_repeats=None):
    """Each text as it is left, or None. Every run of lines is searched for in every earlier text."""
    earlier = []
    for text in texts:
        lines = text.split("\n")
        places = [n for n, line in enumerate(lines) if line.strip(" \t\r")]
        contents, gone = [lines[n].strip(" \t\r") for n in places], set()
        for first, content in enumerate(contents):
            ends = range(first + 1, len(contents) + 1)
            end = next((end for end in ends if len("".join(contents[first:end])) >= min_characters), None)
            if end and any(framed(contents[first:end]) in other for other in earlier):
                gone.update(places[first:end])
            if max_line_repeats and sum(framed([content]) in other for other in earlier) >= max_line_repeats:
                gone.add(places[first])
        earlier.append(framed(contents))
        is_emptied = gone and len(gone) == len(places)
        yield None if is_emptied else "\n".join(line for n, line in enumerate(lines) if n not in gone)


def framed(contents):
    return "\n" + "\n".join(contents) + "\n"


def contents_of(text):
    return [content for line in text.split("\n") if (content := line.strip(" \t\r"))]


def random_texts(seed, count):
    rng, texts = random.Random(seed), []
    pool = ["", " ", "\t\r", "\u00a0", "\f", "a", "b", "\0", "\0\0", "é漢😀", "x" * 8, "x" * 9, "a\u2028b"]
    for _ in range(count):
        lines = []
        for _ in range(rng.randrange(6)):
            if texts and rng.random() < 0.4:
                old = rng.choice(texts).split("\n")
                lines += old[(start := rng.randrange(len(old))) : start + rng.randrange(1, 9)]
            else:
                lines.append(rng.choice(pool) if rng.random() < 0.6 else article(rng.random(), 2))
        pads = ["", "", " ", "\t", "\r"]
        texts.append("\n".join(rng.choice(pads) + line + rng.choice(pads) for line in lines))
    return texts


def cuts(out):
    return [row for file in sorted(out.glob("cuts/*")) for row in pq.read_table(file).to_pylist()]


def left_texts(out, count):
    found = {record["id"]: record["text"] for record in kept(out)}
    return [found.get(f"r{n}") for n in range(count)]


def write_in_files(folder, texts, sizes, first=0):
    for size in sizes:
        records = [{"id": f"r{n}", "text": texts[n]} for n in range(first, first + size)]
        write_jsonl(folder / f"{first:04}-{size}.jsonl", records)
        first += size


RULES = [
    {"min_characters": 1},
    {"min_characters": 12},
    {"min_characters": 30, "max_line_repeats": 2},
    {"max_line_repeats": 70},
]


@pytest.mark.parametrize("seed", range(len(RULES)))
def test_it_follows_the_rule_with_evidence_in_any_shards(tmp_path, monkeypatch, seed):
    texts, steps = random_texts(seed, 700), {"passages": RULES[seed]}
    write_in_files(tmp_path / "in", texts, [400, 1, 0, 9, 290])
    curate([tmp_path / "in"], out := tmp_path / "out", steps=steps)
    expected = list(by_the_rule(texts, **RULES[seed]))
    assert left_texts(out, len(texts)) == expected

    gone = [set() for _ in texts]
    for cut in cuts(out):
        own, twin = int(cut["id"][1:]), int(cut["twin_id"][1:])
        numbers = range(cut["first_line"] - 1, cut["last_line"])
        assert cut["text"] == "\n".join(texts[own].split("\n")[n] for n in numbers)
        assert twin < own
        assert set(contents_of(cut["text"])) <= set(contents_of(texts[twin]))
        gone[own].update(numbers)
    for text, numbers, left in zip(texts, gone, expected, strict=True):
        rest = "\n".join(line for n, line in enumerate(text.split("\n")) if n not in numbers)
        assert contents_of(rest) == contents_of(left or "")
    assert {(row["id"], row["twin_id"]) for row in removed(out)} <= {
        (c["id"], c["twin_id"]) for c in cuts(out)
    }

    # With so little memory, common keys are spread over batches, and twins are named through sorted files.
    monkeypatch.setattr(Budget, "array_bytes", 8000)
    curate([tmp_path / "in"], small := tmp_path / "small", pool := InlinePool(), steps=steps, shard_size=4500)
    assert (result(small), cuts(small)) == (result(out), cuts(out))
    assert pool.ran("twins-name")


def test_nights_equal_one_run_and_leave_earlier_files_alone(tmp_path):
    texts, steps = random_texts("nights", 200), {"passages": {"min_characters": 15, "max_line_repeats": 4}}
    out, published = tmp_path / "out", {}
    for first in range(0, 200, 20):
        write_in_files(tmp_path / "in", texts, [20], first)
        curate([tmp_path / "in"], out, pool := InlinePool(), steps=steps)
        for stage in "passages-keys", "passages-cut":
            assert [span.stop - span.start for shard in pool.ran(stage) for span in shard.spans] == [20]
        files = {file: file.stat().st_mtime_ns for name in ("data", "cuts") for file in out.glob(f"{name}/*")}
        assert published.items() <= files.items()
        published = files
    curate([tmp_path / "in"], fresh := tmp_path / "fresh", steps=steps)
    assert (result(out), cuts(out)) == (result(fresh), cuts(fresh))

    curate([tmp_path / "in"], out, pool := InlinePool(), steps=steps)
    assert not [attempt for attempt in pool.attempts if attempt.name.startswith(("passages", "write"))]

    texts[100:120] = random_texts("changed", 20)
    write_in_files(tmp_path / "in", texts, [20], 100)
    curate([tmp_path / "in"], out, steps=steps)
    assert left_texts(out, 200) == list(by_the_rule(texts, 15, 4))


@pytest.mark.parametrize("stage", ["keys", "bucket", "index", "cut"])
def test_a_shard_that_dies_restarts_smaller(tmp_path, stage):
    source = write_jsonl(tmp_path / "in.jsonl", texts := random_texts(stage, 80))
    deaths = iter([Death("memory", "out of memory")] * 2)
    pool = InlinePool(lambda attempt: attempt.name.startswith(f"passages-{stage}") and next(deaths, None))
    manifest = curate([source], tmp_path / "out", pool, steps={"passages": {"min_characters": 10}})
    assert manifest.run.worker_deaths == 2
    assert left_texts(tmp_path / "out", 80) == list(by_the_rule(texts, 10))


def test_it_sees_only_what_earlier_steps_kept_as_they_left_it(tmp_path):
    records = [
        {"id": "dropped", "good": False, "text": f"{article(0)}\n{FOOTER}"},
        {"id": "first", "good": True, "text": f"{article(0)}\n{FOOTER}\nann@mail.org"},
        {"id": "copy", "good": True, "text": f"{article(0)}\n{FOOTER}\nann@mail.org"},
        {"id": "second", "good": True, "text": f"{article(1)}\n{FOOTER}\nbob@mail.org"},
    ]
    steps = {
        "where": {"condition": "good == true"},
        "pii": {},
        "exact": {},
        "passages": {"min_characters": 100},
    }
    manifest = curate([write_jsonl(tmp_path / "in.jsonl", records)], out := tmp_path / "out", steps=steps)
    assert [record["text"] for record in kept(out)] == [f"{article(0)}\n{FOOTER}\n<EMAIL>", article(1)]
    assert [(c["id"], c["twin_id"], c["text"]) for c in cuts(out)] == [
        ("second", "first", f"{FOOTER}\n<EMAIL>")
    ]
    assert manifest.steps[-1].tally == {"changed": 1, "characters cut": len(FOOTER) - 2 + 7, "cuts": 1}
    assert manifest.format_version == 2


@pytest.mark.parametrize("output_format", ["jsonl", "parquet"])
def test_a_title_and_a_body_are_cut_where_they_stand(tmp_path, output_format):
    rows = [
        {"title": f"Page {n}", "body": f"{article(n)}\n{FOOTER}\n\nThe end {n}", "n": n} for n in range(2)
    ]
    pq.write_table(pa.Table.from_pylist(rows), source := tmp_path / "in.parquet")
    out = tmp_path / "out"
    curate([source], out, steps="passages", text_field=["title", "body"], output_format=output_format)
    found = kept(out) if output_format == "jsonl" else pq.read_table(out / "data").to_pylist()
    assert found == [rows[0], rows[1] | {"body": f"{article(1)}\n\nThe end 1"}]


def test_equal_pieces_of_a_text_each_lose_only_their_own_lines(tmp_path):
    one, two, own = (article(n, 20) for n in range(3))
    rows = [{"text": [one, two]}, {"text": [one, two, own, one]}, {"text": [two, one, two, "The end"]}]
    curate([write_jsonl(tmp_path / "in.jsonl", rows)], out := tmp_path / "out", steps="passages")
    assert [row["text"] for row in kept(out)] == [[one, two], ["", "", own, one], [two, "", "", "The end"]]


def test_the_labels_in_a_list_of_sections_are_never_cut(tmp_path):
    rows = [{"title": f"Page {n}", "text": [{"type": "paragraph", "text": article(n)}]} for n in range(2)]
    source, steps = write_jsonl(tmp_path / "in.jsonl", rows), {"passages": {"max_line_repeats": 1}}
    curate([source], out := tmp_path / "out", observer=(told := Warnings()), steps=steps)
    assert kept(out) == rows
    assert "left alone 2 records with chats, other examples or lists of objects" in " ".join(told)


def test_examples_and_texts_past_the_limit_are_left_alone_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(step_texts, "MOST_LINES", 10)
    chat = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": FOOTER}]}
    write_jsonl(tmp_path / "in/a.jsonl", [chat, chat])
    write_jsonl(tmp_path / "in/b.jsonl", texts := [FOOTER, FOOTER + "\n" * 20])
    for _ in "the first run", "a run from the cache":
        curate([tmp_path / "in"], out := tmp_path / "out", observer=(told := Warnings()), steps="passages")
        assert [record.get("text", record) for record in kept(out)] == [chat, chat, *texts]
        assert "left alone 1 text of over" in " ".join(told)
        assert "left alone 2 records with chats" in " ".join(told)


def test_a_lone_surrogate_stays_in_the_text_and_is_replaced_in_the_audit(tmp_path):
    texts = [f"\ud800{FOOTER}\n{word}\udc00" for word in ("one", "two")]
    (source := tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    curate([source], out := tmp_path / "out", steps="passages")
    assert [record["text"] for record in kept(out)] == [texts[0], "two\udc00"]
    assert [cut["text"].lstrip("\ufffd") for cut in cuts(out)] == [FOOTER]


def test_why_and_the_report_show_the_cut_and_its_twin(tmp_path, capsys):
    footer = f"<script>alert(1)</script>\n{FOOTER}"
    source = write_jsonl(tmp_path / "in.jsonl", [f"one\n{footer}", f"two\n{footer}", footer])
    curate([source], out := tmp_path / "out", steps="passages")
    source.unlink()
    show_verification(str(out))
    for id, verdict, lines in ("r1", "was kept", "2 to 5"), ("r2", "was removed by passages", "1 to 4"):
        show_why(str(out), id)
        said = " ".join(capsys.readouterr().out.split())
        assert verdict in said
        assert f"passages cut lines {lines} as a repeated passage, first seen in r0" in said
        assert "<script>alert(1)</script>" in said.partition("first seen")[2]
    section = (out / "report.html").read_text().partition("Examples of cuts")[2].partition("<h2>")[0]
    assert all(part in section for part in ("lines 2 to 5", "r1", "r0", "&lt;script&gt;alert(1)"))


def test_keys_that_are_equal_by_chance_are_told_apart_by_their_checks():
    other = 1 << RECORD_BITS
    firsts, repeats = rank_holders(np.array([[8, 5], [8, other | 3], [8, 2], [8, 5]], np.uint64), 1)
    assert (firsts.tolist(), repeats.tolist()) == ([[8, 2], [8, other | 3]], [[5, 8, 2]])


@pytest.mark.skipif(not (SHARED / "tools/passages.py").exists(), reason="needs the shared reference")
def test_the_rule_above_is_that_of_the_shared_reference(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(SHARED / "tools")
    from passages import without_repeats

    for seed, rule in enumerate(RULES):
        texts = random_texts(seed, 200)
        assert list(by_the_rule(texts, **rule)) == list(without_repeats(texts, **rule))
