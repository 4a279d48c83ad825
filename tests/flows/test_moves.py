import json
import os
import random
import shutil
from pathlib import Path

import inline
import pytest
from corpora import article, write_jsonl
from places import Project, figures

from shardwise.flows import InputError
from shardwise.flows.cli.why import show_why
from shardwise.infra import storage
from shardwise.infra.output.moves import Move
from shardwise.infra.storage.sampling import sample_hash


def start(root, **settings):
    """Its records have no ids, so each is named after its source."""
    project = Project(root)
    project.write("a.jsonl", [{"text": "first"}, {"text": "second"}])
    project.write("b.jsonl", [{"text": "second"}, {"text": "third"}])
    project.run(**settings)
    return project


def why(project, id, capsys):
    show_why(project.out, id)
    return capsys.readouterr().out


def test_a_moved_project_scans_nothing_and_keeps_its_files_and_ids(place, capsys):
    project = start(f"{place}/old")
    old_id = f"{project.source('b.jsonl')}:1"
    files = storage.names(f"{project.out}/data"), storage.names(f"{project.out}/index")
    project.move(f"{place}/deeper/new")

    def assert_that_why_works():
        for id in old_id, f"{project.source('b.jsonl')}:1", "b.jsonl:1":
            printed = why(project, id, capsys)
            assert f"{old_id} was removed by exact" in printed
            assert printed.count("second") == 2

    assert_that_why_works()
    manifest = project.run(pool := inline.InlinePool())
    assert {attempt.name.split()[0] for attempt in pool.attempts} == {"recognise", "check"}
    assert (manifest.run.bytes_scanned, figures(manifest)) == (0, (0, 0, 0))
    assert (storage.names(f"{project.out}/data"), storage.names(f"{project.out}/index")) == files
    assert [source.uri for source in manifest.sources] == [project.source(f"{n}.jsonl") for n in "ab"]
    assert project.history()[-1][0].moved_from == f"{place}/old/out"
    assert_that_why_works()

    storage.remove(project.source("a.jsonl"))
    with pytest.raises(
        InputError, match=r"new/raw/a\.jsonl, .*--forget-missing, which would drop 2 published"
    ):
        project.run()


def test_ids_outlast_a_move_and_the_state_and_a_new_source_has_its_own_address(tmp_path):
    project = start(tmp_path / "old")
    ids = project.ids()
    project.move(tmp_path / "new")
    project.write("0.jsonl", [{"text": "third"}, {"text": "fourth"}])
    project.delete_state()
    assert figures(project.run()) == (1, 0, 0)
    assert project.ids() == [*ids, f"{project.source('0.jsonl')}:2"]
    assert not project.problems()


def test_another_file_at_the_same_place_is_read_even_with_the_same_size_and_time(tmp_path, capsys):
    project = start(tmp_path / "old")
    project.move(tmp_path / "new")
    before = os.stat(project.source("b.jsonl"))
    project.write("b.jsonl", [{"text": "SECOND"}, {"text": "third"}])
    os.utime(project.source("b.jsonl"), ns=(before.st_atime_ns, before.st_mtime_ns))

    assert "not shown" in why(project, "b.jsonl:1", capsys)
    assert project.run().run.bytes_scanned == storage.info(project.source("b.jsonl")).size
    assert [record["text"] for record in project.records()] == ["first", "second", "SECOND", "third"]
    assert project.history()[-1][1] == {"b.jsonl": ("changed", 1, 0, 0)}


def test_a_copy_with_new_times_is_read_again_and_keeps_its_ids(tmp_path):
    project = start(tmp_path / "old")
    copy = Project(shutil.copytree(project.root, tmp_path / "new", copy_function=shutil.copy))
    manifest = copy.run()
    assert (manifest.run.bytes_scanned > 0, figures(manifest)) == (True, (0, 0, 0))
    assert copy.ids() == project.ids()


def test_a_new_file_at_a_moved_sources_old_address_gets_a_name_of_its_own(tmp_path):
    project = start(tmp_path / "old")
    ids = project.ids()
    project.move(tmp_path / "new")
    (other := Project(tmp_path / "old")).write("a.jsonl", [{"text": "another"}])
    for added in 1, 0:
        manifest = inline.curate([f"{other.root}/raw", f"{project.root}/raw"], project.out, steps="exact")
        assert figures(manifest) == (added, 0, 0)
        assert project.ids() == [*ids, f"{other.source('a.jsonl')} (2):1"]


def test_a_move_takes_the_work_in_a_given_folder_and_database_along_and_a_copy_leaves_it(tmp_path):
    settings = {"work_dir": tmp_path / "work", "state_db": f"sqlite:///{tmp_path}/state.db"}
    project = start(tmp_path / "old", **settings)
    project.move(tmp_path / "new")
    assert project.run(**settings).run.bytes_scanned == 0
    assert len(os.listdir(tmp_path / "work")) == 1
    copy = project.copy(tmp_path / "copy")
    assert copy.run(**settings).run.bytes_scanned > 0
    assert project.run(**settings).run.bytes_scanned == 0
    assert copy.ids() == project.ids()


def test_block_lists_and_benchmarks_may_move_along(tmp_path):
    def run():
        block, against = (f"{project.root}/{name}" for name in ("block.txt", "benchmark.jsonl"))
        return project.run(steps={"urls": {"block": block}, "decontaminate": {"against": against}})

    project = Project(tmp_path / "old")
    project.write("a.jsonl", [{"text": article(n), "url": f"https://site{n}.example/"} for n in range(3)])
    (tmp_path / "old/block.txt").write_text("site0.example\n")
    write_jsonl(tmp_path / "old/benchmark.jsonl", [article(1)])
    run()
    project.move(tmp_path / "new")
    manifest = run()
    assert (manifest.run.bytes_scanned, manifest.counts.kept) == (0, 1)


@pytest.fixture
def released(tmp_path):
    """The saved output of version 0.1, which was made in /tmp/format-1, beside a source like its own."""
    root = tmp_path / "moved"
    shutil.copytree(Path(__file__).parents[1] / "saved/format-1", root / "out")
    page = " ".join(f"w{n}" for n in range(40))
    texts = [page, "w1 w2", "w1 w2", f"{page} w1", "w3"]
    lines = [json.dumps({"id": f"r{n}", "text": text}) for n, text in enumerate(texts)]
    content = "\n".join([*lines, '{"text": "unclosed\n'])
    # Spaces in a removed record give it the size that the manifest has.
    (root / "in.jsonl").write_text(content.replace('"r2",', '"r2",' + " " * (601 - len(content))))
    os.utime(root / "in.jsonl", ns=(0, 1798190498332859826))
    return Project(root)


def test_an_output_of_the_first_release_is_followed_before_and_after_its_first_run(
    released, tmp_path, capsys
):
    def run():
        return inline.curate([f"{released.root}/in.jsonl"], released.out, output_format="jsonl.zst")

    assert why(released, f"{released.root}/in.jsonl:3", capsys).count("w1 w2") == 2
    assert figures(run()) == (0, 0, 0)
    assert [(entry.kind, entry.added, sources) for entry, sources in released.history()] == [
        ("earlier", 3, {"in.jsonl": ("new", 3, 0, 0)}),
        ("run", 0, {}),
    ]
    assert set(released.history()[1][0].settings) == {"tokenize"}

    released.move(tmp_path / "again")
    assert run().run.bytes_scanned == 0
    assert "/tmp/format-1/in.jsonl:6 was rejected" in why(released, "in.jsonl:6", capsys)
    assert not released.problems()


def test_a_file_of_another_size_is_no_sign_that_an_output_of_the_first_release_has_moved(released):
    Path(released.root, "in.jsonl").write_text('{"text": "something else"}\n')
    with pytest.raises(InputError, match="would drop 3 published records"):
        inline.curate([f"{released.root}/in.jsonl"], released.out)


@pytest.mark.parametrize(
    ("origin", "target", "source", "expected"),
    [
        ("/a/p/out", "/b/renamed", "/a/p/raw/x", "/b/raw/x"),
        ("/a/p/out", "/out", "/a/raw/x", "/a/raw/x"),
        ("/a/out", "/b/out", "/a/outside/x", "/b/outside/x"),
        ("/a/out", "/b/out", "s3://a/x", "s3://a/x"),
        ("/a/out", "s3://b/out", "/a/raw/x", "s3://b/raw/x"),
        ("s3://a/out", "s3://b/p/out", "s3://a/raw/x", "s3://b/p/raw/x"),
        ("s3://a/p/out", "s3://b/out", "s3://c/x", "s3://c/x"),
    ],
)
def test_a_source_keeps_its_place_relative_to_the_output(origin, target, source, expected):
    assert Move(origin, target).place_of(source) == expected


def test_the_sample_of_a_large_file_has_its_start_its_end_and_parts_between(tmp_path):
    content, hashes = random.Random(0).randbytes(1 << 20), set()
    for start, size in (0, 0), (0, 1), (500_000, 60_000), (len(content) - 1, 1):
        (tmp_path / "x").write_bytes(content[:start] + bytes(size) + content[start + size :])
        hashes.add(sample_hash(storage.info(str(tmp_path / "x"))))
    assert len(hashes) == 4
