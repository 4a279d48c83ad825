"""References that are outputs, whose stored signatures must give the result of computing them again."""

import shutil

import inline
import pytest
from corpora import article, kept_ids, mixed_texts, removed, result, write_jsonl
from crawls import crawl, prose
from places import Project
from reports import Warnings

from shardwise.infra import storage
from shardwise.tasks.steps import Fuzzy


@pytest.fixture
def signed(monkeypatch):
    """The number of texts in each batch that `fuzzy` signs."""
    counts, sign = [], Fuzzy.signatures

    def signatures(self, texts, device="cpu"):
        counts.append(len(texts.offsets) - 1)
        return sign(self, texts, device)

    monkeypatch.setattr(Fuzzy, "signatures", signatures)
    return counts


def compare(tmp_path, inputs, signed, **settings):
    """Runs with and without the state of `old`. Returns how many texts the first of those runs signed."""
    signed.clear()
    inline.curate(inputs, tmp_path / "reusing", references=tmp_path / "old", **settings)
    count = sum(signed)
    shutil.rmtree(tmp_path / "old/.shardwise")
    inline.curate(inputs, tmp_path / "computing", references=tmp_path / "old", **settings)
    assert result(tmp_path / "reusing") == result(tmp_path / "computing")
    assert any("/old/data/" in (row["twin_source"] or "") for row in removed(tmp_path / "reusing"))
    return count


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"output_format": "jsonl.zst", "shard_size": "20KB"},
        {"output_format": "parquet", "steps": {"exact": {}, "fuzzy": {}, "split": {"validation": 0.3}}},
        {"work_dir": "work"},
        {"references": "first.jsonl"},
    ],
    ids=["plain", "many files", "splits", "work folder", "references of its own"],
)
def test_an_output_lends_its_signatures(tmp_path, signed, settings, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = mixed_texts(400)
    write_jsonl(tmp_path / "first.jsonl", texts[:20])
    for night in range(2):
        write_jsonl(tmp_path / f"raw/{night}a.jsonl", texts[night:200:4])
        write_jsonl(tmp_path / f"raw/{night}b.jsonl", texts[night + 2 : 200 : 4])
        inline.curate([tmp_path / "raw"], tmp_path / "old", **settings)
    shutil.rmtree(tmp_path / "raw")
    assert (
        compare(tmp_path, [write_jsonl(tmp_path / "in.jsonl", texts[150:])], signed, shard_size="5KB") == 250
    )


def test_on_s3(bucket, signed):
    old, new = Project(f"{bucket}/old"), Project(f"{bucket}/new")
    old.write("a.jsonl", [{"id": str(n), "text": article(n)} for n in (0, 0, 1, 2)])
    old.run(steps="fuzzy")
    new.write("a.jsonl", [{"id": str(n), "text": f"{article(n)} more"} for n in (2, 3)])
    signed.clear()
    new.run(steps="fuzzy", references=old.out)
    assert (new.ids(), sum(signed)) == (["3"], 2)


def test_texts_are_not_edited_twice(tmp_path, signed, monkeypatch):
    (tmp_path / "marking.py").write_text(
        "def mark(records):\n    return [r | {'text': r['text'] + '!'} for r in records]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    steps = {"custom": {"function": "marking:mark", "takes": "records"}, "exact": {}, "fuzzy": {}}
    source = write_jsonl(tmp_path / "in.jsonl", ["one", "two"])
    inline.curate([source], tmp_path / "old", steps=steps)
    assert compare(tmp_path, [source], signed, steps=steps) == 2
    assert kept_ids(tmp_path / "reusing") == []


def test_edits_that_the_output_lacks_are_made_before_signing(tmp_path, signed):
    source = write_jsonl(tmp_path / "in.jsonl", ["Write to ann@mail.org"])
    inline.curate([source], tmp_path / "old")
    assert compare(tmp_path, [source], signed, steps="pii,exact,fuzzy") == 2


@pytest.mark.parametrize("output_format", ["jsonl", "parquet"])
def test_converted_examples(tmp_path, signed, output_format):
    examples = [{"instruction": article(n), "output": article(-n), "system": "Be brief."} for n in (1, 2)]
    steps, source = "messages,exact,fuzzy", write_jsonl(tmp_path / "in.jsonl", examples)
    inline.curate([source], tmp_path / "old", steps=steps, output_format=output_format)
    assert compare(tmp_path, [source], signed, steps=steps) == 2
    assert kept_ids(tmp_path / "reusing") == []


def test_extracted_pages(tmp_path, signed):
    (source := tmp_path / "in.warc").write_bytes(crawl([prose(0), prose(1)]))
    inline.curate([source], tmp_path / "old", steps="extract,fuzzy")
    assert compare(tmp_path, [source], signed, steps="extract,fuzzy") == 2


def damage_the_signatures(old):
    (file,) = old.glob(".shardwise/work/scan-*/fuzzy")
    file.write_bytes(bytes(file.stat().st_size))


def swap_the_records(old):
    (file,) = old.glob("data/*")
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[::-1]))


@pytest.mark.parametrize(
    "change",
    [
        damage_the_signatures,
        swap_the_records,
        lambda old: shutil.rmtree(old / ".shardwise/work"),
        lambda old: (old / ".shardwise/signatures.json").write_text("{"),
    ],
)
def test_signatures_that_may_be_wrong_are_computed_again(tmp_path, signed, change):
    source = write_jsonl(tmp_path / "in.jsonl", [article(0), article(1)])
    inline.curate([source], tmp_path / "old", steps="fuzzy")
    change(tmp_path / "old")
    assert compare(tmp_path, [source], signed, steps="fuzzy") == 4


@pytest.mark.parametrize(
    "steps", [{"fuzzy": {"symbols": True}}, {"fuzzy": {}, "passages": {"min_characters": 50}}], ids=str
)
def test_signatures_of_other_settings_or_of_texts_before_their_cuts_are_not_used(tmp_path, signed, steps):
    source = write_jsonl(tmp_path / "in.jsonl", [f"{article(n)}\n{article(9)}" for n in range(2)])
    inline.curate([source], tmp_path / "old", steps=steps)
    assert compare(tmp_path, [source], signed, steps="fuzzy") == 4


def test_the_settings_for_reading_the_inputs_do_not_apply_to_an_output(tmp_path):
    old = write_jsonl(tmp_path / "old.jsonl", [{"story": "Café", "text": "Something else"}])
    inline.curate([old], tmp_path / "old", text_field="story")
    (source := tmp_path / "in.csv").write_text("text\nCafé\nTea\n", "cp1252")
    read = {"encoding": "cp1252", "format": "csv"}
    manifest = inline.curate(
        [source], tmp_path / "out", references=tmp_path / "old", read=read, text_field="text"
    )
    assert manifest.counts.kept == 1
    assert storage.name_of(removed(tmp_path / "out")[0]["twin_source"]).endswith(".jsonl")


@pytest.mark.parametrize("output_format", ["jsonl", "parquet"])
def test_its_sources_may_have_their_text_in_different_fields(tmp_path, output_format):
    project = Project(tmp_path)
    project.write("a.jsonl", [{"text": "one"}])
    project.write("b.jsonl", [{"instruction": "Count.", "output": "two"}])
    project.write("c.jsonl", [{"messages": [{"role": "user", "content": "three"}]}])
    project.write("d.jsonl", [{"conversations": [{"from": "human", "value": "four"}]}])
    assert project.run(output_format=output_format).counts.kept == 4
    after = inline.curate([tmp_path / "raw"], tmp_path / "new", steps="exact", references=project.out)
    assert after.counts.kept == 0


def test_one_with_cuts_may_miss_uncut_copies_and_says_so(tmp_path):
    project = Project(tmp_path)
    project.write("a.jsonl", [f"{article(n, 50)}\n{article(2, 50)}" for n in range(2)])
    project.run(steps="passages")
    observer = Warnings()
    inline.curate([tmp_path / "raw"], tmp_path / "new", None, observer, steps="exact", references=project.out)
    assert any("uncut copies" in text for text in observer)
