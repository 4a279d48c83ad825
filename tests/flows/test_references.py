"""References that are files: what they remove, and what they must leave alone."""

import json
import random
import shutil
from pathlib import Path

import inline
import numpy as np
import pytest
from corpora import article, data_bytes, kept, kept_ids, mixed_texts, removed, words, write_jsonl
from crawls import crawl, prose
from places import Project, figures
from reports import Warnings

from shardwise.flows import InputError, Recipe, ShardwiseError
from shardwise.flows.cli.terminal import show_summary
from shardwise.flows.cli.why import show_why
from shardwise.infra import storage
from shardwise.infra.output.manifest import published_manifest
from shardwise.infra.output.writers import read_records


def edited(text, *places):
    return " ".join(f"edit{n}" if n in places else word for n, word in enumerate(text.split()))


def twins(out):
    return {row["id"]: (row["step"], row["twin_id"]) for row in removed(out)}


@pytest.fixture
def run(tmp_path):
    def run(inputs, references, observer=None, pool=None, **settings):
        source = write_jsonl(tmp_path / "in.jsonl", inputs, "in")
        reference = write_jsonl(tmp_path / "reference.jsonl", references, "ref")
        return inline.curate([source], tmp_path / "out", pool, observer, references=[reference], **settings)

    return run


def test_duplicates_of_references_go_and_the_references_are_neither_published_nor_counted(place, capsys):
    project, secret = Project(place), "This sentence is only in the reference."
    references = [article(0), f"{article(1)} {secret}", article(2)]
    lines = [json.dumps({"id": f"ref{n}", "text": text}) + "\n" for n, text in enumerate(references)]
    storage.write_bytes(f"{place}/test.jsonl", "".join(lines).encode())
    project.write("a.jsonl", [{"id": f"in{n}", "text": article(seed)} for n, seed in enumerate([0, 1, 3, 3])])
    settings = {"steps": "exact,fuzzy", "references": f"{place}/test.jsonl"}

    manifest = project.run(**settings)
    assert project.ids() == ["in2"]
    assert manifest.counts.model_dump() == {"read": 4, "kept": 1, "removed": 3, "rejected": 0}
    assert [step.tally for step in manifest.steps] == [{"duplicates of references": 1}] * 2
    assert [(e.uri, e.counts.read) for e in published_manifest(project.out).references] == [
        (f"{place}/test.jsonl", 3)
    ]
    assert len(manifest.sources) == 1
    assert not project.problems()
    assert secret.encode() not in storage.read_bytes(f"{project.out}/report.html")

    show_why(project.out, "in1")
    printed = " ".join(capsys.readouterr().out.split())
    assert f"Its twin is ref1 ({place}/test.jsonl:2)" in printed
    assert "not shown" not in printed
    show_summary(manifest, Recipe(inputs="raw", output=project.out, **settings))
    assert "duplicates of the 3 records of the references: 2." in capsys.readouterr().out


@pytest.mark.parametrize("others", [0, 20], ids=["in small buckets", "in crowded buckets"])
def test_a_reference_is_a_twin_even_if_it_is_like_an_earlier_reference(run, tmp_path, others):
    first = article(0, 400)
    second, third = edited(first, *range(5, 65, 10)), edited(first, *range(5, 125, 10))
    run([first, third], [], steps="fuzzy")
    assert kept_ids(tmp_path / "out") == ["in0", "in1"]
    run([third], [first, second] + [first] * others, steps="fuzzy")
    assert twins(tmp_path / "out") == {"in0": ("fuzzy", "ref1")}


def test_semantic_compares_with_every_reference(run, tmp_path):
    def at(*angles):
        return [{"id": str(a), "text": str(a), "v": [np.cos(a), np.sin(a)]} for a in angles]

    manifest = run(at(0.5, 1.0, 1.1, 2.0), at(0.0, 0.25), steps={"semantic": {"embedding_field": "v"}})
    assert twins(tmp_path / "out") == {"0.5": ("semantic", "0.25"), "1.1": ("semantic", "1.0")}
    assert manifest.steps[0].tally == {"duplicates of references": 1}


@pytest.mark.parametrize("seed", range(3))
def test_nights_with_changing_references_equal_a_fresh_run(tmp_path, seed):
    rng, texts = random.Random(seed), mixed_texts(360, seed)
    rng.shuffle(texts)
    files = [write_jsonl(tmp_path / f"{n}.jsonl", texts[n::6], f"{n}-") for n in range(6)]
    for night, (inputs, references) in enumerate([(1, [4]), (2, [4, 5]), (3, [4, 5]), (4, [5])]):
        given = {"references": [files[n] for n in references]}
        inline.curate(files[:inputs], tmp_path / "out", shard_size=rng.choice([9000, None]), **given)
        inline.curate(files[:inputs], fresh := tmp_path / f"fresh{night}", **given)
        assert (data_bytes(tmp_path / "out"), removed(tmp_path / "out")) == (
            data_bytes(fresh),
            removed(fresh),
        )
        assert not {r["text"] for r in kept(fresh)} & {text for n in references for text in texts[n::6]}


def test_a_night_does_no_work_on_the_references_even_if_an_input_changes(run, tmp_path):
    run([article(0)], [article(n) for n in range(50)])
    source = write_jsonl(tmp_path / "in.jsonl", [article(1), article(99)])
    inline.curate(
        [source], tmp_path / "out", pool := inline.InlinePool(), references=tmp_path / "reference.jsonl"
    )
    assert kept_ids(tmp_path / "out") == ["r1"]
    assert not pool.ran("scan-references")
    assert [span.stop for attempt in pool.ran("fuzzy-band") for span in attempt.spans] == [2]


def test_a_new_reference_leaves_other_files_alone_and_dropping_it_is_warned_of(tmp_path):
    project, out = Project(tmp_path), tmp_path / "out"
    project.write("a.jsonl", ["one", "two"])
    (first,) = project.run().data
    project.write("b.jsonl", ["three", "four"])
    project.run()
    manifest = project.run(references=write_jsonl(tmp_path / "test.jsonl", ["four"]))
    assert (kept_ids(out), figures(manifest)) == (["one", "two", "three"], (0, 1, 0))
    assert manifest.data[0] == first
    assert "references" in project.history()[-1][0].settings

    assert figures(project.run(observer=(warnings := Warnings()))) == (1, 0, 0)
    assert "their duplicates are published again" in warnings[0]


def test_references_move_with_their_project(tmp_path):
    project = Project(tmp_path / "old")
    project.write("a.jsonl", ["one", "two"])
    write_jsonl(tmp_path / "old/test.jsonl", ["two"])
    before = project.run(references=tmp_path / "old/test.jsonl")
    project.move(tmp_path / "new")
    after = project.run(pool := inline.InlinePool(), references=tmp_path / "new/test.jsonl")
    assert not pool.ran("scan-references")
    assert (after.data, after.removed) == (before.data, before.removed)


def test_references_are_edited_like_the_inputs_but_never_filtered(run, tmp_path):
    text = f"Write to ann@mail.org about {article(0)}"
    steps = {"where": {"condition": "year > 2000"}, "clean": {}, "pii": {}, "exact": {}}
    manifest = run([{"id": "in", "text": text, "year": 2024}], [text], steps=steps)
    assert twins(tmp_path / "out") == {"in": ("exact", "ref0")}
    assert [step.tally.get("changed") for step in manifest.steps if step.name == "pii"] == [1]


def test_a_reference_that_an_editing_step_would_remove_is_still_a_twin(run, tmp_path, monkeypatch):
    (tmp_path / "shouting.py").write_text(
        "def apply(records):\n    return ['new' in r and r | {'text': r['text'].upper()} for r in records]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    steps = {"custom": {"function": "shouting:apply", "takes": "records"}, "exact": {}}
    run([{"id": "in", "text": "loud", "new": 1}], ["LOUD"], steps=steps)
    assert twins(tmp_path / "out") == {"in": ("exact", "ref0")}


def test_other_corpus_steps_do_not_see_the_references(run, tmp_path):
    passage = "\n".join(" ".join(words(n, 12)) for n in range(5))
    inputs = [f"{article(n)}\n{passage if n == 0 else ''}" for n in range(30)]
    references = [f"{passage}\n{article(99)}", *(edited(text, 9, 29, 49) for text in inputs[1:])]
    steps = {"exact": {}, "passages": {}, "split": {"validation": 0.5, "threshold": 0.5}}
    manifest = run(inputs, references, steps=steps)
    alone = inline.curate([tmp_path / "in.jsonl"], tmp_path / "alone", steps=steps)
    assert (manifest.data, manifest.cuts) == (alone.data, [])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("other_field.jsonl", '{"sentence": "The tide came in at noon."}\n'),
        ("table.csv", "id,sentence\n7,The tide came in at noon.\n"),
        ("lines.txt", "The tide came in at noon.\n"),
    ],
)
def test_the_text_of_a_reference_is_detected_if_it_lacks_the_named_field(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    source = write_jsonl(tmp_path / "in.jsonl", [{"story": "The tide came in at noon."}, {"story": "Other"}])
    inline.curate([source], tmp_path / "out", references=tmp_path / name, text_field="story")
    assert kept(tmp_path / "out") == [{"story": "Other"}]


def test_examples_match_in_any_layout_and_plain_references_are_reported(run, tmp_path):
    turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]
    inputs = [{"id": "in", "messages": turns}]
    run(inputs, [{"id": "ref", "instruction": "Why?", "output": "Because."}], steps="messages,exact")
    assert twins(tmp_path / "out") == {"in": ("exact", "ref")}
    with pytest.raises(InputError, match="None of the 1 record"):
        run(inputs, ["Plain text is no example."], steps="messages,exact")


def test_under_extract_a_reference_may_be_pages_or_text(tmp_path):
    (tmp_path / "in.warc").write_bytes(crawl([prose(0), prose(1), prose(2)]))
    (tmp_path / "old.warc").write_bytes(crawl([prose(0)]))
    references = [tmp_path / "old.warc", write_jsonl(tmp_path / "old.jsonl", [prose(1)])]
    inline.curate(
        [tmp_path / "in.warc"], tmp_path / "out", steps="extract,exact,fuzzy", references=references
    )
    assert [record["text"] for record in kept(tmp_path / "out")] == [prose(2)]


def test_references_that_cannot_be_read_are_warned_of_or_refused(tmp_path):
    source, reference = write_jsonl(tmp_path / "in.jsonl", ["one", "two"]), tmp_path / "test.jsonl"
    reference.write_text('{"text": "one"}\n{"text": "two\n{"text": "three"}\n')
    manifest = inline.curate([source], tmp_path / "out", None, warnings := Warnings(), references=reference)
    assert (manifest.counts.rejected, manifest.references[0].counts.rejected) == (0, 1)
    assert "1 of the 3 records of the references cannot be compared" in warnings[-1]
    assert f"{reference}:2" in warnings[-1]

    (damaged := tmp_path / "test.jsonl.gz").write_bytes(b"\x1f\x8b\x08 not gzip at all")
    with pytest.raises(ShardwiseError, match="damaged"):
        inline.curate([source], tmp_path / "out", references=damaged, read={"skip_damaged": True})


def test_a_reference_in_the_folder_of_the_inputs_is_not_an_input(tmp_path):
    write_jsonl(tmp_path / "raw/train.jsonl", ["one", "two"])
    test = write_jsonl(tmp_path / "raw/held_out.jsonl", ["two", "three"])
    manifest = inline.curate([tmp_path / "raw"], tmp_path / "out", references=[test, test])
    assert kept_ids(tmp_path / "out") == ["r0"]
    assert [(entry.uri, entry.reason) for entry in manifest.skipped] == [(str(test), "it is a reference")]


@pytest.mark.parametrize(
    ("reference", "steps", "message"),
    [
        ("test.jsonl", "clean", "no effect without one of the steps exact, fuzzy and semantic"),
        ("missing.jsonl", "exact", "references: .*missing.jsonl"),
        ("in.jsonl", "exact", "Every input is also a reference"),
        ("out", "exact", "references: .*lies in this run's output"),
    ],
)
def test_references_that_make_no_sense_are_refused(tmp_path, reference, steps, message):
    source = write_jsonl(tmp_path / "in.jsonl", ["one"])
    write_jsonl(tmp_path / "test.jsonl", ["two"])
    inline.curate([source], tmp_path / "out")
    with pytest.raises(InputError, match=message):
        inline.curate([source], tmp_path / "out", references=tmp_path / reference, steps=steps)


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_an_output_of_an_earlier_release_is_a_reference(tmp_path, version):
    old = shutil.copytree(Path(__file__).parents[1] / "saved" / version, tmp_path / "old")
    files = sorted(old.rglob("*"))
    published = [
        r for entry in published_manifest(str(old)).data for r in read_records(f"{old}/{entry.path}")
    ]
    manifest = inline.curate(
        [write_jsonl(tmp_path / "in.jsonl", published)], tmp_path / "new", references=old
    )
    assert (manifest.counts.read, manifest.counts.kept) == (len(published), 0)
    assert sorted(old.rglob("*")) == files
