"""A record stays out whatever happens later, and a takedown costs the next run little."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import corpora
import numpy as np
import pytest
from inline import InlinePool
from leaks import holders, near, text
from reports import Warnings

from shardwise.flows import InputError
from shardwise.flows.cli.why import show_why
from shardwise.infra import storage
from shardwise.tasks.match import signatures
from shardwise.tasks.records.encoded import Encoded
from shardwise.tasks.takedown import forms

SECRET, SHORT = text("secret"), "Ask ann@mail.org"


def record(id, words, **fields):
    return {"id": id, "text": words, "title": f"About {id}", **fields}


@pytest.fixture
def taken(project):
    records = [record("secret", SECRET), record("other", text(0)), record("short", SHORT)]
    project.write("a.jsonl", records)
    project.run(steps="pii,exact,fuzzy")
    project.remove("secret", "short")
    return project


def test_it_outlasts_settings_a_move_its_source_and_the_state(taken, tmp_path_factory):
    taken.write(
        "b.jsonl", [record("copy", SECRET), record("near", near(SECRET)), record("again", SHORT), "new"]
    )
    for change, settings in [
        (lambda: None, {"steps": "pii,exact,fuzzy"}),
        (lambda: None, {"steps": []}),
        (lambda: taken.write("a.jsonl", [record("other", text(0))]), {"steps": {"fuzzy": {"threshold": 1}}}),
        (lambda: taken.move(tmp_path_factory.mktemp("moved") / "here"), {"steps": "exact"}),
        (taken.delete_state, {"steps": "clean"}),
        (lambda: storage.remove(f"{taken.out}/manifest.json"), {"steps": "exact"}),
    ]:
        change()
        manifest = taken.run(**settings)
        assert (taken.ids(), holders(taken.out, SECRET), taken.problems()) == (["other", "new"], [], [])
        assert (manifest.format_version, len(manifest.takedowns)) == (2, 1)


@pytest.mark.parametrize("id_field", ["id", "none"])
def test_it_outlasts_another_text_field(taken, id_field):
    taken.run(text_field="title", id_field=id_field)
    # Without its id, a text is looked for in other fields only if it is long enough to mean something.
    expected = ["other", "short"] if id_field == "none" else ["other"]
    assert [found["id"] for found in taken.records()] == expected


def test_no_source_is_needed(project):
    project.write("a.jsonl", [record("secret", f"{SECRET} ann@mail.org"), record("near", near(SECRET))])
    project.run(steps="pii,exact,fuzzy")
    shutil.rmtree(f"{project.root}/raw")
    project.remove("near", observer=(warnings := Warnings()))
    assert (project.ids(), project.problems()) == ([], [])
    assert warnings[0].startswith("the text of near (")
    project.write("a.jsonl", [record("near", text(1)), record("raw", f"{SECRET} ann@mail.org"), "new"])
    project.run(steps=[])
    assert project.ids() == ["new"]


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-1] + b" ")]
)
def test_a_takedown_that_is_missing_or_damaged_stops_all(taken, damage):
    damage(next(Path(taken.out, "takedowns").iterdir()))
    for command in taken.run, lambda: taken.remove("other"):
        with pytest.raises(InputError, match="records that were taken down would be published again"):
            command()
    assert taken.ids() == ["other"]


def test_only_the_sources_with_a_copy_are_scanned_and_written_again(project):
    for name in "abc":
        project.write(
            f"{name}.jsonl", [record(name, f"{text(name)} ann@mail.org"), record(f"{name}2", text(name * 2))]
        )
        project.run(steps="pii,exact,fuzzy")
    project.remove("b2")
    project.run(pool := InlinePool(), steps="pii,exact,fuzzy")
    for stage in "scan", "write":
        assert {span.extent.payload.uri for a in pool.ran(stage) for span in a.spans} == {
            project.source("b.jsonl")
        }
    project.run(pool := InlinePool(), steps="pii,exact,fuzzy")
    assert pool.attempts == []


@pytest.mark.parametrize("steps", [{"exact": {}, "fuzzy": {}}, {"fuzzy": {}}])
def test_a_cached_scan_gives_what_a_fresh_one_does(project, tmp_path, steps):
    """No link leads to the copy in b.jsonl, since its twin is a reference, which then goes."""
    words = text("long", 300).split()
    reference = corpora.write_jsonl(tmp_path / "test.jsonl", [" ".join(words[40:])], "test")
    project.write("a.jsonl", [record("secret", " ".join(words[:260]))])
    project.write("b.jsonl", [record("copy", " ".join(words[20:280])), "other"])
    project.run(steps=steps, references=[reference])
    assert [row["twin_id"] for row in corpora.removed(Path(project.out))] == ["test0"]
    assert len(project.remove("secret").rows) == 1
    project.run(steps=steps)
    assert project.ids() == ["other"]
    assert [row["step"] for row in corpora.removed(Path(project.out))] == ["takedown"] * 2


def test_records_that_mean_the_same_stay_out(project, tmp_path, monkeypatch, capsys):
    """The stand-in for a model counts words, so a text means the same backwards."""

    def encode(texts, *arguments):
        embedded.extend(texts)
        counts = np.array(
            [np.bincount([int(w[1:]) for w in t.split()], minlength=1000) for t in texts], "<f4"
        )
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)

    embedded, encoder = [], SimpleNamespace(width=1000, encode=encode)
    module, model = "shardwise.tasks.steps.semantic", SimpleNamespace(revision="1", size=0, name="counts")
    monkeypatch.setitem(sys.modules, f"{module}.encoder", SimpleNamespace(encoder_of=lambda *_: encoder))
    monkeypatch.setattr(f"{module}.step.find_model", lambda name: model)
    settings, backwards = (
        {"steps": "exact,fuzzy,semantic", "device": "cpu", "memory": "8GB"},
        " ".join(SECRET.split()[::-1]),
    )
    project.write("a.jsonl", [record("a", text("a"))])
    project.run(**settings)
    project.write("b.jsonl", [record("secret", SECRET), record("b", text("b"))])
    project.run(**settings)
    project.remove("secret", observer=(warnings := Warnings()))
    assert warnings == []

    embedded.clear()
    monkeypatch.setattr("shardwise.tasks.scan.signature_list.ALGORITHM", "of a later release")
    mixed = " ".join(sorted(SECRET.split()))
    project.write("c.jsonl", [record("backwards", backwards), record("mixed", mixed), record("c", text("c"))])
    project.run(**settings)
    assert (project.ids(), project.problems()) == (["a", "b", "c"], [])
    assert text("a") not in embedded
    assert holders(project.out, backwards) + holders(project.out, mixed) == []
    show_why(project.out, "mixed")
    assert mixed[:24] not in capsys.readouterr().out

    project.delete_state()
    project.remove("a", observer=warnings)
    assert warnings[0].startswith("no stored vector was found for a (")


def test_what_is_stored_keeps_its_meaning():
    """Takedowns last longer than a release, so these values may never change."""
    encoded = Encoded.of([forms.plain(words := " ".join(f"word{n}" for n in range(20)))])
    assert signatures.hashes(encoded).tobytes().hex() == "abd38cd617df7ed04b007c221a89a131"
    assert signatures.minhashes(encoded)[0, :4].tolist() == [45962, 17996, 28708, 56183]
    assert forms.opening(words) == 756875727918835831
