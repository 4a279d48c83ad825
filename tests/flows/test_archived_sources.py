"""`keep_missing`: sources that are gone stay published and stay twins."""

import gzip
import json
import os
import random
import shutil
from pathlib import Path

import classifiers
import inline
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vocabularies
from corpora import article, kept, kept_ids, mixed_texts, rejected, removed, words, write_jsonl
from crawls import crawl, prose
from places import Project, figures
from reports import Warnings

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.why import show_why
from shardwise.infra import storage
from shardwise.infra.attempts import Death
from shardwise.infra.output.manifest import published_manifest


def everything(project):
    """All that is published, whatever files it lies in."""
    out, manifest = Path(project.out), published_manifest(project.out)
    cuts = [row for file in sorted(out.glob("cuts/*")) for row in pq.read_table(file).to_pylist()]
    tokens = b"".join((out / file.path).read_bytes() for file in manifest.beside_data("bin"))
    counts = manifest.counts, manifest.splits, manifest.totals, {s.name: s.removed for s in manifest.steps}
    return project.records(), project.ids(), removed(out), rejected(out), cuts, tokens, counts


def test_a_source_that_is_gone_stays_published_and_stays_a_twin(place, capsys):
    project = Project(place)
    project.write("a.jsonl", [{"id": f"a{n}", "text": article(seed)} for n, seed in enumerate([0, 0, 1])])
    before = project.run(steps="exact,fuzzy")
    storage.remove(project.source("a.jsonl"))
    with pytest.raises(InputError, match=r"Pass --keep-missing .* --forget-missing, which would drop 2 "):
        project.run(steps="exact,fuzzy")

    project.delete_state()
    project.write("b.jsonl", [{"id": "b0", "text": f"{article(1)} more"}, {"id": "b1", "text": article(2)}])
    after = project.run(steps="exact,fuzzy", keep_missing=True)
    assert (project.ids(), figures(after)) == (["a0", "a2", "b1"], (1, 0, 0))
    assert (after.data[0], after.removed[0]) == (before.data[0], before.removed[0])
    assert project.history()[-1][1] == {"a.jsonl": ("archived", 0, 0, 0), "b.jsonl": ("new", 1, 0, 0)}
    assert not project.problems()
    show_why(project.out, "b0")
    assert f"Its twin is a2 ({project.source('a.jsonl')}:3)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("output_format", "shard_size"), [("jsonl", None), ("jsonl.zst", "9KB"), ("parquet", "20KB")]
)
def test_an_output_equals_that_with_all_sources_present(tmp_path, output_format, shard_size):
    project, texts, footer = Project(tmp_path), mixed_texts(160), " ".join(words("footer", 40))
    texts = [f"{text}\n{footer}" if text.count(" ") == 39 else text for text in texts]
    for n in range(4):
        records = [{"text": f"{text} ann@mail.org", "site": len(text) % 7} for text in texts[n:140:4]]
        project.write(f"{n}.jsonl", [*records[:9], {"text": None}, *records[9:]])
    steps = {
        "pii": {},
        "exact": {},
        "fuzzy": {},
        "passages": {},
        "split": {"validation": 0.3, "test": 0.2},
        "tokenize": {"tokenizer": str(vocabularies.save(tmp_path / "tokenizer", vocabularies.byte_level()))},
    }
    settings = {"steps": steps, "output_format": output_format, "shard_size": shard_size}
    settings["read"] = {"max_rejected": 1}
    project.run(**settings)
    expected = everything(project)
    assert all(expected)
    for gone, has_state in ("2", True), ("0", False), ("13", True):
        for name in gone:
            storage.remove(project.source(f"{name}.jsonl"))
        if not has_state:
            project.delete_state()
        manifest = project.run(observer=(observer := Warnings()), keep_missing=True, **settings)
        assert everything(project) == expected
        assert figures(manifest) == (0, 0, 0)
        assert not [text for text in observer if "cannot be applied" in text or "report" in text]
    assert not project.problems()
    project.run(pool := inline.InlinePool(), keep_missing=True, **settings)
    assert not pool.attempts


def test_a_text_with_cuts_stays_the_twin_of_its_exact_copies(tmp_path):
    project, rng = Project(tmp_path), random.Random(0)
    lines = ["", " ", "\r", *(f"{article(n, 5)}\r" for n in range(3)), *(article(n, 5) for n in range(3, 6))]
    texts = ["\n".join(rng.sample([article(n, 5), *rng.choices(lines, k=8)], 9)) for n in range(10, 90)]
    steps = {"exact": {}, "passages": {"min_characters": 20}}
    project.write("a.jsonl", [{"text": text} for text in texts])
    assert project.run(steps=steps).steps[1].tally["changed"] > 70
    shutil.move(project.source("a.jsonl"), project.source("b.jsonl"))
    assert project.run(steps=steps, keep_missing=True).steps[0].removed == len(texts)


def test_new_settings_leave_archived_records_alone_and_say_so(tmp_path):
    project, out = Project(tmp_path), tmp_path / "out"
    model = classifiers.save_fasttext(tmp_path / "model.bin")
    passage = " ".join(words("passage", 40))

    def records(name):
        texts = ["ann@mail.org", *[article(name)] * 11, f"{name}\n{passage}", f"{passage}\n{name}"]
        return [{"id": f"{name}{n}", "text": text, "v": [1.0, ord(name) % 2]} for n, text in enumerate(texts)]

    project.write("a.jsonl", records("a")[:2])
    project.write("b.jsonl", records("b"))
    project.run(steps="clean")
    storage.remove(project.source("b.jsonl"))
    steps = {"pii": {}, "exact": {}, "fuzzy": {}, "semantic": {"embedding_field": "v"}, "passages": {}}
    steps["classify"] = {"model": str(model), "label": "hq", "min_score": 1}
    for _ in range(2):
        project.run(observer=(observer := Warnings()), steps=steps, keep_missing=True)
        assert kept(out) == records("b")
        (warning,) = (text for text in observer if "cannot be applied" in text)
        assert all(name in warning for name in (*steps, "clean", "14 records"))


def test_a_block_list_that_has_changed_is_a_new_setting(tmp_path):
    project, blocked = Project(tmp_path), tmp_path / "blocked.txt"
    project.write("a.jsonl", [{"text": "one", "url": "https://example.com/"}])
    for listed, warns in ("example.org", False), ("example.org", False), ("example.com", True):
        if not blocked.exists() or listed != blocked.read_text():
            blocked.write_text(listed)
        project.run(
            observer=(observer := Warnings()), steps={"urls": {"block": str(blocked)}}, keep_missing=True
        )
        assert any("urls cannot be applied" in text for text in observer) == warns
        Path(project.source("a.jsonl")).unlink(missing_ok=True)


def test_the_format_may_change_and_a_table_keeps_its_types(tmp_path):
    project = Project(tmp_path)
    table = pa.table(
        {"text": ["one", "two"], "seen": pa.array([1, 2], pa.timestamp("ms")), "raw": [b"\xff", b""]}
    )
    (tmp_path / "raw").mkdir()
    pq.write_table(table, project.source("a.parquet"))
    project.run()
    storage.remove(project.source("a.parquet"))
    project.delete_state()
    (file,) = project.run(keep_missing=True).data
    assert pq.read_table(f"{project.out}/{file.path}") == table
    project.write("b.jsonl", [{"text": "one"}])
    assert project.run(keep_missing=True).output_format == "parquet"
    (file,) = project.run(keep_missing=True, output_format="jsonl.gz").data
    assert gzip.decompress(Path(project.out, file.path).read_bytes()).count(b'"text"') == 2


@pytest.mark.parametrize("steps", ["extract,exact", "messages,exact", "exact"])
def test_converted_records_and_chats_stay_twins(tmp_path, steps):
    project, chat = Project(tmp_path), [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    content = json.dumps({"conversations": chat, "system": "Be kind."}).encode()
    content = crawl([prose(0)]) if "extract" in steps else content
    storage.write_bytes(project.source("a"), content)
    project.run(steps=steps)
    published = project.records()
    for old, new in "ab", "bc":
        storage.remove(project.source(old))
        storage.write_bytes(project.source(new), content)
        project.run(steps=steps, keep_missing=True)
        assert project.records() == published
    assert [row["step"] for row in removed(tmp_path / "out")] == ["exact", "exact"]


def test_a_changed_source_gives_way_to_archived_records_that_came_after_it(tmp_path):
    project = Project(tmp_path)
    project.write("a.jsonl", ["one"])
    project.write("b.jsonl", ["two"])
    project.run()
    storage.remove(project.source("b.jsonl"))
    project.write("a.jsonl", ["one", "two", "three"])
    # Only the stage `recognise` finds that this file is no data, after the sources were put in order.
    Path(project.source("picture.bin")).write_bytes(bytes(range(256)))
    project.run(keep_missing=True)
    assert kept_ids(tmp_path / "out") == ["two", "one", "three"]


def test_a_source_may_come_back(tmp_path):
    project = Project(tmp_path)
    project.write("a.jsonl", ["ann@mail.org", "two"])
    project.run()
    shutil.move(tmp_path / "raw", tmp_path / "cold")
    project.run(keep_missing=True)
    shutil.move(tmp_path / "cold", tmp_path / "raw")
    manifest = project.run(observer=(observer := Warnings()), steps="pii", keep_missing=True)
    assert (project.records()[0]["text"], manifest.archived, observer) == ("<EMAIL>", [], [])

    storage.remove(project.source("a.jsonl"))
    project.run(steps="pii", keep_missing=True)
    project.write("a.jsonl", ["other"])
    with pytest.raises(InputError, match="back with other content, which would replace the 2 records"):
        project.run(steps="pii", keep_missing=True)
    project.run(observer=observer, steps="pii")
    assert "back as another file, which replaces the 2 records" in observer[0]


def test_archiving_the_oldest_source_scans_and_scores_no_other(tmp_path):
    project = Project(tmp_path)
    for name in "ab":
        project.write(f"{name}.jsonl", ["same", name])
    steps = {
        "exact": {},
        "classify": {"model": str(classifiers.save_fasttext(tmp_path / "model.bin")), "label": "hq"},
    }
    project.run(steps=steps)
    storage.remove(project.source("a.jsonl"))
    project.run(pool := inline.InlinePool(), steps=steps, keep_missing=True)
    for stage in "scan", "classify-score":
        assert ["/a.jsonl" in str(span) for task in pool.ran(stage) for span in task.spans] == [True]


def test_the_only_copy_is_never_replaced_by_a_damaged_one(tmp_path):
    project = Project(tmp_path)
    project.write("a.jsonl", ["one", "two"])
    (file,) = project.run().data
    storage.remove(project.source("a.jsonl"))
    (data := Path(project.out, file.path)).write_bytes((sound := data.read_bytes()).replace(b"one", b"eno"))
    with pytest.raises(
        ShardwiseError, match=f"{file.path} is missing or damaged, and may hold the only copy"
    ):
        project.run(keep_missing=True)

    data.write_bytes(sound)
    killer = inline.InlinePool(lambda task: task.name.startswith("scan") and Death("crash", "it crashed"))
    with pytest.raises(ShardwiseError):
        project.run(killer, keep_missing=True, read={"max_rejected": 1})

    project.write("b.jsonl", ["three"])
    Path(project.out, "manifest.json").unlink()
    with pytest.raises(InputError, match="has data files but no manifest"):
        project.run(keep_missing=True)
    assert data.read_bytes() == sound


def test_a_takedown_finds_archived_records_that_were_published_under_other_steps(tmp_path):
    project, text = Project(tmp_path), prose(0)
    project.write("a.jsonl", [{"id": "old", "story": text}, {"id": "other", "story": prose(1)}])
    project.write("b.jsonl", [{"id": "copy", "story": f"{text} Thanks."}])
    project.run(steps="clean", text_field="story")
    shutil.rmtree(tmp_path / "raw")
    storage.write_bytes(project.source("c.warc"), crawl([prose(2)]))
    project.run(steps="extract,exact,fuzzy", keep_missing=True)
    project.remove("old")
    assert project.ids() == ["other", "<urn:0>"]

    storage.write_bytes(project.source("d.warc"), crawl([text]))
    project.run(steps="extract,exact,fuzzy", keep_missing=True)
    assert project.ids() == ["other", "<urn:0>"]
    assert [row["step"] for row in removed(tmp_path / "out")] == ["takedown"] * 3


def test_a_wrong_input_is_still_an_error(tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", ["one"])
    inline.curate([source], tmp_path / "out")
    with pytest.raises(InputError, match="does not exist"):
        inline.curate([source, tmp_path / "typo"], tmp_path / "out", keep_missing=True)
    source.unlink()
    with pytest.raises(InputError, match="does not exist"):
        inline.curate([source], tmp_path / "out", forget_missing=True)
    with pytest.raises(ValueError, match="contradict"):
        inline.curate([source], tmp_path / "out", forget_missing=True, keep_missing=True)


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_an_output_of_an_earlier_release_outlives_its_sources(tmp_path, version):
    project = Project(tmp_path)
    shutil.copytree(Path(__file__).parents[1] / "saved" / version, project.out)
    before, recipe = everything(project), published_manifest(project.out).recipe
    steps = {name: options for name, options in recipe["steps"].items() if name != "tokenize"}
    source = write_jsonl(tmp_path / "raw/new.jsonl", project.records()[:1])
    manifest = inline.curate(
        [source], project.out, steps=steps, output_format=recipe["output_format"], keep_missing=True
    )
    after = everything(project)
    assert (after[:2], after[2][:-1], after[3]) == (before[:2], before[2], before[3])
    assert figures(manifest) == (0, 0, 0)
    assert not project.problems()


def test_a_source_that_is_only_touched_loses_no_record_to_a_later_one(tmp_path):
    project = Project(tmp_path)
    for name, text in zip("abc", ["same", "other", "same"], strict=True):
        project.write(f"{name}.jsonl", [{"id": name, "text": text}])
    project.run()
    storage.remove(project.source("b.jsonl"))
    os.utime(project.source("a.jsonl"), (1, 1))
    assert (figures(project.run(keep_missing=True)), project.ids()) == ((0, 0, 0), ["b", "a"])


def test_a_file_in_the_place_of_an_archived_one_never_replaces_it_unnoticed(tmp_path):
    project, settings = Project(tmp_path), {"keep_missing": True, "read": {"skip_damaged": True}}
    project.write("a.jsonl", ["one"])
    project.run(**settings)
    storage.remove(source := project.source("a.jsonl"))
    project.run(**settings)
    for content, state in (b"", "empty"), (gzip.compress(b'{"text": "one"}')[:20], "damaged"):
        storage.write_bytes(source, content)
        with pytest.raises(InputError, match=f"is back, but {state}, and would replace the 1 record"):
            project.run(**settings)
    project.write("a.jsonl", ["two"])  # It has the same size.
    with pytest.raises(InputError, match="back with other content"):
        project.run(**settings)


def test_splits_that_archived_records_got_later_stay_too(tmp_path):
    project = Project(tmp_path)
    project.write("a.jsonl", [f"text {n}" for n in range(40)])
    project.run()
    storage.remove(project.source("a.jsonl"))
    for share, is_applied in (0.2, True), (0.7, False):
        steps = {"exact": {}, "split": {"test": share}}
        manifest = project.run(observer=(observer := Warnings()), steps=steps, keep_missing=True)
        assert bool(manifest.run.changed) == is_applied
        assert any("split.test cannot be" in text for text in observer) != is_applied
        assert not any("split cannot be" in text for text in observer)


def test_a_reference_that_moved_along_is_no_new_setting(tmp_path):
    project = Project(tmp_path / "here")
    project.write("a.jsonl", ["one", "two"])
    project.run(references=write_jsonl(tmp_path / "here/test.jsonl", ["one"]))
    storage.remove(project.source("a.jsonl"))
    project.move(tmp_path / "there")
    for _ in range(2):
        project.run(None, observer := Warnings(), references=tmp_path / "there/test.jsonl", keep_missing=True)
        assert not any("cannot be applied" in text for text in observer)
    assert not project.history()[-1][0].settings


def test_a_renamed_source_that_is_published_twice_is_named(tmp_path):
    project = Project(tmp_path)
    project.write("a.jsonl", ["one"])
    project.run(steps="clean")
    shutil.move(project.source("a.jsonl"), project.source("b.jsonl"))
    project.run(observer=(observer := Warnings()), steps="clean", keep_missing=True)
    assert "b.jsonl has the content of" in observer[0]


@pytest.mark.parametrize("keep_missing", [False, True])
def test_a_source_that_becomes_a_reference_leaves_the_output(tmp_path, keep_missing):
    project = Project(tmp_path)
    project.write("test.jsonl", ["secret"])
    project.write("train.jsonl", ["secret", "other"])
    project.run()
    settings = {"references": project.source("test.jsonl"), "keep_missing": keep_missing}
    project.run(observer=(observer := Warnings()), **settings)
    assert project.ids() == ["other"]
    assert "test.jsonl is now a reference, so this run drops 1 published record" in observer[0]
