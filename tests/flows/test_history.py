import itertools
import os
import shutil
from pathlib import Path

import inline
import pytest
from places import Project, figures
from reports import Warnings

from shardwise.flows import Recipe, ShardwiseError
from shardwise.flows.cli.log import show_log
from shardwise.flows.cli.terminal import show_summary
from shardwise.infra import storage
from shardwise.infra.output.folder import Output
from shardwise.infra.output.manifest import published_manifest
from shardwise.tasks.write import changes


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def log(project, capsys):
    show_log(project.out)
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def in_order(lines, *parts):
    lines = iter(lines)
    return all(any(part in line for line in lines) for part in parts)


def test_the_log_tells_each_night_and_lasts_without_the_state(project, capsys):
    project.write("a.jsonl", ["secret-1", "secret-2", "secret-3"])
    assert figures(project.run()) == (3, 0, 0)
    assert figures(project.run()) == (0, 0, 0)
    first = published_manifest(project.out).history

    project.write("b.jsonl", ["secret-1", "secret-4"])
    assert figures(project.run(pool := inline.InlinePool())) == (1, 0, 0)
    assert not pool.ran("changes-hash")  # A night that only adds reads nothing to learn so.

    project.write("a.jsonl", ["secret-5", {"id": "secret-3", "text": "secret-6"}, "secret-2"])
    project.delete_state()
    manifest = project.run()
    assert figures(manifest) == (2, 1, 1)
    assert manifest.history[:1] == first
    assert not any(b"secret" in storage.read_bytes(f"{project.out}/{file.path}") for file in manifest.history)
    assert not project.problems()

    project.delete_state()
    assert in_order(
        log(project, capsys),
        "UTC added 3 records, dropped 0 and changed 0, which left 3 in the output. Sources: 1 new.",
        "Run 2 added, dropped and changed no records.",
        "Run 3 at ",
        f"{project.source('b.jsonl')} new 2 1 0 1 0 0",
        "added 2 records, dropped 1 and changed 1, which left 5 in the output. Sources: 1 changed.",
        "a.jsonl changed 3 0 0 1 1 1",
        "b.jsonl unchanged 2 0 0 1 0 0",
    )


def test_a_setting_can_add_and_drop_alike_and_an_edit_or_a_split_is_a_change(project, capsys):
    project.write(
        "a.jsonl", [{"text": f"{n} to ann@mail.org" if n < 2 else f"{n}", "n": n} for n in range(40)]
    )
    project.run(steps={"where": {"condition": "n < 20"}})
    assert figures(project.run(steps={"where": {"condition": "n >= 20"}})) == (20, 20, 0)
    assert figures(project.run(steps=[])) == (20, 0, 0)
    assert figures(project.run(steps="pii")) == (0, 0, 2)
    manifest = project.run(steps={"pii": {}, "split": {"test": 0.5, "validation": 0}})
    assert figures(manifest) == (0, 0, manifest.splits["test"]) != (0, 0, 0)
    assert in_order(
        log(project, capsys),
        'where.condition was changed from "n < 20" to "n >= 20".',
        "where was turned off.",
        "pii was turned on.",
    )


def test_another_format_or_schema_changes_no_record(project):
    project.write("a.jsonl", [{"text": "one", "n": 1, "more": {"b": [1], "a": None}}, {"text": "two"}])
    project.run(output_format="jsonl.gz")
    assert figures(project.run(output_format="jsonl.zst")) == (0, 0, 0)
    assert figures(project.run(output_format="parquet")) == (0, 0, 0)
    project.write("b.jsonl", [{"other": "x", "n": 0.5, "text": "three", "more": "a string"}])
    assert figures(project.run(pool := inline.InlinePool(), output_format="parquet")) == (1, 0, 0)
    assert pool.ran("changes-hash")


def test_repeated_ids_and_texts_are_counted_over_many_shards_and_batches(project, monkeypatch):
    def records(numbers):
        return [{"id": "same", "text": f"text {n}"} for n in numbers] + [{"text": "again"}] * len(numbers)

    monkeypatch.setattr(changes, "_RECORDS_AT_ONCE", 7)
    project.write("a.jsonl", records(range(60)))
    project.run(steps=[], shard_size=1500)
    project.write("a.jsonl", records(range(25, 75)))
    assert figures(project.run(pool := inline.InlinePool(), steps=[], shard_size=1500)) == (0, 20, 15)
    assert min(len(pool.ran("changes-hash")), len(pool.ran("changes-count"))) > 1


def test_figures_are_unknown_if_the_replaced_file_was_damaged(project, capsys):
    project.write("a.jsonl", ["one", "two"])
    Path(project.out, project.run().data[0].path).write_text('{"id": "three", "text": "three"}\n')
    project.write("a.jsonl", ["one", "three"])
    assert figures(project.run(observer=(warnings := Warnings()))) == (None, None, None)
    assert any("cannot tell how many" in warning for warning in warnings)
    assert in_order(log(project, capsys), "is unknown", "a.jsonl changed 2 0 0 unknown unknown unknown")


def test_a_damaged_entry_is_reported_and_never_taken_for_an_idle_run(project, capsys):
    for name in "ab":
        project.write(f"{name}.jsonl", [name])
        manifest = project.run()
    first, second = (Path(project.out, file.path) for file in manifest.history)
    os.utime(first)
    second.write_text("junk")
    assert project.problems()
    with pytest.raises(ShardwiseError, match=f"{second} is missing or damaged"):
        show_log(project.out)
    capsys.readouterr()

    for _ in range(2):
        project.run(observer=(warnings := Warnings()))
    assert not warnings + project.problems()
    assert in_order(
        log(project, capsys), "Run 1 at", "Run 2: this part of the history is lost", "Runs 3 to 4"
    )


def test_a_kill_while_publishing_neither_loses_nor_doubles_an_entry(place, monkeypatch):
    project, publish, outcomes = Project(place), Output.publish, set()

    def doomed_publish(*arguments):
        def dying(function):
            def call(*arguments, **options):
                if next(left, None) is None:
                    raise KeyboardInterrupt
                return function(*arguments, **options)

            return call

        for module, name in itertools.product((storage, storage.files), ("move", "remove", "write_blocks")):
            patch.setattr(module, name, dying(getattr(module, name)))
        publish(*arguments)
        raise KeyboardInterrupt

    project.write("a.jsonl", ["0"])
    project.run(steps=[])
    moments = range(0, 20, 3) if storage.is_local(place) else [10]
    for night, calls in enumerate(moments, 1):
        project.write("a.jsonl", [f"{night}"])
        with monkeypatch.context() as patch:
            left = iter(range(calls))
            patch.setattr(Output, "publish", doomed_publish)
            with pytest.raises(KeyboardInterrupt):
                project.run(steps=[])
        (record,) = project.records()
        assert len(project.history()) == int(record["id"]) + 1
        outcomes.add(record["id"] == f"{night}")
        if calls % 2:
            project.delete_state()
        project.run(steps=[])
        assert [(entry.added, entry.dropped) for entry, _ in project.history()] == [(1, 0), *[(1, 1)] * night]
        assert not project.problems()
    assert outcomes == ({False, True} if storage.is_local(place) else {False})


def test_the_summary_says_what_this_run_did_and_where_its_report_is(project, capsys):
    def summary():
        show_summary(project.run(), Recipe(inputs="raw", output=project.out, steps="exact"))
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    project.write("a.jsonl", ["one"])
    project.run()
    for n in range(21):
        project.write(f"{n:02d}.jsonl", ["one"])
    project.write("z [red]\x1b[2J.jsonl", ["one", "two"])
    assert in_order(
        summary(),
        "This run added 1 record, dropped 0 and changed 0, which left 2 in the output. Sources: 22 new.",
        r"z [red]\x1b[2J.jsonl new 2 1 0 1 0 0",
        "also lists 2 other sources.",
        f"Report: {project.out}/report.html",
    )
    assert in_order(summary(), "This run added, dropped and changed no records.", "Report: ")


def test_an_output_of_the_first_release_has_a_history_from_its_next_run_on(place, capsys):
    project, saved = Project(place), Path(__file__).parents[1] / "saved/format-1"
    if storage.is_local(place):
        shutil.copytree(saved, project.out)
    else:
        for file in filter(Path.is_file, saved.rglob("*")):
            storage.write_bytes(f"{project.out}/{file.relative_to(saved)}", file.read_bytes())
    assert in_order(log(project, capsys), "An earlier release published 3 records from 1 source.")

    project.write("new.jsonl", ["one", "two", "three"])
    assert figures(project.run(forget_missing=True)) == (3, 3, 0)
    assert in_order(
        log(project, capsys),
        "Before this history began, runs had published 3 records.",
        "/tmp/format-1/in.jsonl new 6 2 1 3 0 0",
        "added 3 records, dropped 3 and changed 0, which left 3 in the output. Sources: 1 new, 1 gone.",
        "/tmp/format-1/in.jsonl gone 0 0 0 0 3 0",
    )
