import gzip
import os
import shutil
import sys

import inline
import pytest
from corpora import article, kept_ids, mixed_texts, result, write_jsonl

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.verify import problems
from shardwise.infra import storage
from shardwise.infra.output.folder import Output
from shardwise.infra.output.manifest import published_manifest


@pytest.fixture
def inputs(tmp_path):
    texts = mixed_texts(240)
    return [
        write_jsonl(tmp_path / f"in/{n}.jsonl", texts[n * 80 : n * 80 + 80], prefix=f"{n}-") for n in range(3)
    ]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def assert_equals_a_fresh_run(inputs, out, **settings):
    fresh = out.with_name("fresh")
    shutil.rmtree(fresh, ignore_errors=True)
    inline.curate(inputs, fresh, **settings)
    assert result(out) == result(fresh)
    assert not list(problems(Output(str(out)), published_manifest(str(out))))


def stamps(out):
    return {file: file.stat().st_mtime_ns for file in out.glob("[a-z]*/*")}


def test_a_rerun_with_nothing_new_does_no_work(inputs, out):
    inline.curate(inputs, out)
    before, pool = stamps(out), inline.InlinePool()
    assert inline.curate(inputs, out, pool, shard_size="5KB", memory="3GB").run.bytes_scanned == 0
    assert pool.attempts == pool.ran("check")
    assert stamps(out) == before


def test_a_second_night_adds_only_what_is_new(tmp_path, out):
    write_jsonl(tmp_path / "in/night-9.jsonl", [article(n) for n in range(100)])
    inline.curate([tmp_path / "in"], out)
    before = stamps(out)
    new = write_jsonl(tmp_path / "in/night-10.jsonl", [article(n) for n in range(90, 150)], prefix="s")
    assert inline.curate([tmp_path / "in"], out).run.bytes_scanned == new.stat().st_size
    assert inline.curate([tmp_path / "in"], out).counts.kept == 150
    assert before.items() < stamps(out).items()
    assert kept_ids(out) == [f"r{n}" for n in range(100)] + [f"s{n}" for n in range(10, 60)]


def test_a_new_threshold_scans_nothing(inputs, out):
    inputs[1].write_bytes(gzip.compress(inputs[1].read_bytes()))
    first = inline.curate(inputs, out)
    steps = {"exact": None, "fuzzy": {"threshold": 0.95}}
    second = inline.curate(inputs, out, steps=steps)
    assert second.run.bytes_scanned == 0
    assert second.counts.kept > first.counts.kept
    assert_equals_a_fresh_run(inputs, out, steps=steps)


@pytest.mark.parametrize("texts", [[], [article("new")]], ids=["emptied", "rewritten"])
def test_only_a_changed_source_is_read_again(inputs, out, texts):
    original = inputs[1].read_bytes()
    inline.curate(inputs, out)
    write_jsonl(inputs[1], texts)
    assert inline.curate(inputs, out).run.bytes_scanned == inputs[1].stat().st_size
    assert_equals_a_fresh_run(inputs, out)
    inputs[1].write_bytes(original)
    inline.curate(inputs, out)
    assert_equals_a_fresh_run(inputs, out)


def test_a_changed_plug_in_is_run_again(tmp_path, out, monkeypatch):
    source = write_jsonl(tmp_path / "in.jsonl", ["a", "bb"])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for length, expected in ((1, ["r0"]), (2, ["r1"])):
        (tmp_path / "my_rule.py").write_text(f"def keep(texts): return [len(t) == {length} for t in texts]")
        inline.curate([source], out, steps={"custom": {"function": "my_rule:keep"}})
        del sys.modules["my_rule"]
        assert kept_ids(out) == expected


def test_a_missing_source_stops_the_run_unless_forgotten(inputs, out):
    inline.curate(inputs, out)
    with pytest.raises(InputError, match=r"0\.jsonl.*--forget-missing"):
        inline.curate(inputs[1:], out)
    inline.curate(inputs[1:], out, forget_missing=True)
    assert_equals_a_fresh_run(inputs[1:], out)


def test_deleting_the_state_costs_only_time(inputs, out):
    inline.curate(inputs, out)
    before = stamps(out)
    shutil.rmtree(out / ".shardwise")
    inline.curate(inputs[::-1], out)
    assert stamps(out) == before


def test_a_moved_output_keeps_its_cache(inputs, out):
    inline.curate(inputs, out)
    moved = out.rename(out.with_name("moved"))
    assert inline.curate(inputs, moved).run.bytes_scanned == 0


def flip_a_byte(file):
    times, content = file.stat(), bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    return times


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: os.utime(file, ns=(0, flip_a_byte(file).st_mtime_ns)),
        lambda file: file.write_bytes(b"junk" * 100),
        lambda file: file.unlink(),
    ],
    ids=["flipped", "overwritten", "deleted"],
)
@pytest.mark.parametrize("files", ["work/scan-*/fuzzy", "work/scan-*/ids", "work/*-settle-*/removals"])
def test_damaged_cached_work_is_done_again(inputs, out, damage, files):
    inline.curate(inputs, out)
    assert [damage(file) for file in out.glob(f".shardwise/{files}")]
    inline.curate(inputs, out, steps={"exact": None, "fuzzy": {"threshold": 0.7}})
    assert_equals_a_fresh_run(inputs, out, steps={"exact": None, "fuzzy": {"threshold": 0.7}})


@pytest.mark.parametrize("files", [".shardwise/state.db", "data/*", "removed/*"])
@pytest.mark.parametrize(
    "damage", [lambda file: file.write_bytes(b"junk" * 100), os.remove], ids=["junk", "deleted"]
)
def test_a_damaged_database_or_published_file_is_rebuilt(inputs, out, files, damage):
    inline.curate(inputs, out)
    assert [damage(file) for file in out.glob(files)]
    inline.curate(inputs, out)
    assert_equals_a_fresh_run(inputs, out)


@pytest.mark.parametrize("stage", ["scan", "write"])
def test_a_source_that_changes_mid_run_fails_it_and_harms_nothing(inputs, out, stage):
    inline.curate(inputs[:1], out)
    before = result(out)

    def interfere(attempt):
        if attempt.name.startswith(stage):
            write_jsonl(inputs[2], ["shorter now"])

    with pytest.raises(ShardwiseError, match=r"2\.jsonl was changed during the run"):
        inline.curate(inputs, out, inline.InlinePool(interfere))
    assert result(out) == before
    inline.curate(inputs, out)
    assert_equals_a_fresh_run(inputs, out)


@pytest.mark.parametrize("stop_at", range(0, 60, 7))
def test_a_run_stopped_at_any_task_resumes_without_redoing_any(inputs, out, stop_at):
    def interfere(attempt):
        if len(first.attempts) > stop_at:
            raise KeyboardInterrupt

    first, second = inline.InlinePool(interfere), inline.InlinePool()
    with pytest.raises(KeyboardInterrupt):
        inline.curate(inputs, out, first, shard_size="4KB")
    inline.curate(inputs, out, second, shard_size="50KB", memory="3GB")
    for stage in ("scan", "fuzzy-band", "write"):
        done = [
            span
            for attempt in first.ran(stage)
            if attempt is not first.attempts[-1]
            for span in attempt.spans
        ]
        for span in (span for attempt in second.ran(stage) for span in attempt.spans):
            assert not any(
                s.extent == span.extent and s.start < span.stop and span.start < s.stop for s in done
            )
    assert_equals_a_fresh_run(inputs, out)


@pytest.mark.parametrize("calls", range(14))
def test_a_publish_killed_at_any_step_is_finished_by_the_next_run(inputs, out, calls, monkeypatch):
    inline.curate(inputs, out, steps="exact")
    left, publish = iter(range(calls)), Output.publish

    def dying(function):
        def call(*arguments):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return function(*arguments)

        return call

    with monkeypatch.context() as patch:

        def doomed_publish(*arguments):
            for module in (storage, storage.files):
                patch.setattr(module, "move", dying(module.move))
                patch.setattr(module, "remove", dying(module.remove))
            publish(*arguments)

        patch.setattr(Output, "publish", doomed_publish)
        with pytest.raises(KeyboardInterrupt):
            inline.curate(inputs, out)

    output = Output(str(out))
    assert all(
        "is not in the manifest" in problem for problem in problems(output, published_manifest(str(out)))
    )
    with output.claim():
        assert not list(problems(output, output.manifest))
    pool = inline.InlinePool()
    inline.curate(inputs, out, pool)
    assert pool.attempts == pool.ran("check")
    assert_equals_a_fresh_run(inputs, out)


def test_stale_work_is_pruned_and_a_shared_work_folder_is_respected(inputs, out, tmp_path):
    work = tmp_path / "scratch"
    theirs = write_jsonl(work / "theirs.jsonl", ["mine"])

    def size():
        return sum(file.stat().st_size for file in work.rglob("*") if file.is_file())

    inline.curate(inputs, out, work_dir=work)
    first = size()
    for file in inputs:
        file.write_bytes(file.read_bytes())
    inline.curate(inputs, out, work_dir=work)
    assert size() == first
    assert theirs.exists()
    assert not (out / ".shardwise/work").exists()


def test_two_outputs_share_one_database(inputs, out, tmp_path):
    url = f"sqlite:///{tmp_path}/shared.db"
    inline.curate(inputs, out, state_db=url)
    assert inline.curate(inputs, tmp_path / "other", state_db=url).run.bytes_scanned > 0
    assert inline.curate(inputs, out, state_db=url).run.bytes_scanned == 0
    assert not (out / ".shardwise/state.db").exists()


def test_the_output_is_never_an_input(inputs):
    folder = inputs[0].parent
    first = inline.curate([folder], folder / "out")
    assert inline.curate([folder], folder / "out").counts == first.counts


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_someone_elses_folder_is_refused_untouched(inputs, out, name):
    out.mkdir()
    (out / name).write_text("{}")
    with pytest.raises(InputError, match=r"not a Shardwise output|not written by Shardwise"):
        inline.curate(inputs, out)
    assert [file.name for file in out.iterdir()] == [name]


@pytest.mark.parametrize("settings", [{}, {"shard_size": "9KB"}, {"output_format": "parquet"}], ids=str)
def test_a_night_without_the_cache_still_leaves_earlier_files_alone(inputs, out, settings):
    inline.curate(inputs[:1], out, **settings)
    inline.curate(inputs[:2], out, **settings)
    before = stamps(out)
    shutil.rmtree(out / ".shardwise")
    inline.curate(inputs, out, **settings)
    assert before.items() < stamps(out).items()
    if not settings:
        assert_equals_a_fresh_run(inputs, out)
