import gzip
import os
import shutil
import time

import inline
import pytest
from corpora import mixed_texts, result, write_jsonl

from shardwise.flows import ShardwiseError
from shardwise.infra.output.folder import Output


def add_night(folder, night):
    """Later nights sort first, and repeat earlier ones."""
    return write_jsonl(folder / f"{9 - night}.jsonl", mixed_texts(240)[night * 80 :][:80], prefix=f"{night}-")


@pytest.mark.parametrize("output_format", ["jsonl", "jsonl.gz"])
def test_three_nights_equal_one_fresh_run(tmp_path, output_format):
    out, files, before = tmp_path / "out", [], {}
    for night in range(3):
        files.append(add_night(tmp_path / "in", night))
        manifest = inline.curate([tmp_path / "in"], out, output_format=output_format)
        after = {file: file.stat().st_mtime_ns for file in out.glob("[a-z]*/*")}
        assert manifest.run.bytes_scanned == files[-1].stat().st_size
        assert before.items() < after.items()
        before = after

    fresh = inline.curate(files, tmp_path / "fresh")
    assert manifest.counts == fresh.counts
    got, expected = result(out), result(tmp_path / "fresh")
    assert (gzip.decompress(got[0]) if output_format == "jsonl.gz" else got[0], *got[1:]) == expected


def test_a_night_reads_no_cached_file_to_check_it(tmp_path):
    out, idle, busy = tmp_path / "out", inline.InlinePool(), inline.InlinePool()
    add_night(tmp_path / "in", 0)
    inline.curate([tmp_path / "in"], out)
    inline.curate([tmp_path / "in"], out, idle)
    add_night(tmp_path / "in", 1)
    inline.curate([tmp_path / "in"], out, busy)
    assert not idle.attempts
    assert busy.ran("scan")
    assert not busy.ran("check")


def test_only_a_cached_file_that_was_written_to_is_checked(tmp_path):
    out, pool = tmp_path / "out", inline.InlinePool()
    add_night(tmp_path / "in", 0)
    inline.curate([tmp_path / "in"], out)
    (file,) = out.glob(".shardwise/work/scan-*/fuzzy")
    before = file.stat()
    file.write_bytes(b"\1" * before.st_size)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    add_night(tmp_path / "in", 1)
    inline.curate([tmp_path / "in"], out, pool)
    assert [span.extent.label for attempt in pool.ran("check") for span in attempt.spans] == [str(file)]
    inline.curate(sorted(tmp_path.glob("in/*"), reverse=True), tmp_path / "fresh")
    assert result(out) == result(tmp_path / "fresh")


def test_the_work_in_a_copy_of_an_output_is_checked(tmp_path):
    out, copy, pool = tmp_path / "out", tmp_path / "copy", inline.InlinePool()
    add_night(tmp_path / "in", 0)
    inline.curate([tmp_path / "in"], out)
    shutil.copytree(out, copy)
    (file,) = copy.glob(".shardwise/work/scan-*/fuzzy")
    file.write_bytes(b"\1" * file.stat().st_size)
    os.utime(copy / ".shardwise/work/checked", (time.time() + 1,) * 2)  # As if `cp -r` came to it last.

    inline.curate([tmp_path / "in"], copy, pool)
    assert str(file) in {span.extent.label for attempt in pool.ran("check") for span in attempt.spans}
    assert pool.ran("scan")


def test_the_work_of_a_run_that_never_published_is_checked(tmp_path):
    def stop_at_write(attempt):
        if attempt.name.startswith("write"):
            raise KeyboardInterrupt

    out, pool = tmp_path / "out", inline.InlinePool()
    add_night(tmp_path / "in", 0)
    inline.curate([tmp_path / "in"], out)
    published = set(out.glob(".shardwise/work/scan-*/records"))
    add_night(tmp_path / "in", 1)
    with pytest.raises(KeyboardInterrupt):
        inline.curate([tmp_path / "in"], out, inline.InlinePool(stop_at_write))
    (unpublished,) = set(out.glob(".shardwise/work/scan-*/records")) - published

    inline.curate([tmp_path / "in"], out, pool)
    checked = {span.extent.label for attempt in pool.ran("check") for span in attempt.spans}
    assert str(unpublished) in checked
    assert not checked & set(map(str, published))


def test_a_night_with_nothing_new_changes_only_the_run_in_the_manifest(tmp_path):
    def night():
        steps = {"clean": {}, "pii": {}, "exact": {}, "fuzzy": {}}
        manifest = inline.curate([tmp_path / "in"], out, steps=steps)
        files = [*out.glob("[a-z]*/*"), *out.glob("[a-z]*.*")]
        return manifest, {(file.name, file.stat().st_mtime_ns) for file in files}

    out = tmp_path / "out"
    add_night(tmp_path / "in", 0)
    (first, before), (second, after) = night(), night()
    assert {name for name, _ in before ^ after} == {"manifest.json"}
    assert first.run.bytes_scanned > second.run.bytes_scanned == 0
    assert second.model_copy(update={"run": first.run}) == first

    (out / "report.html").unlink()
    night()
    assert "records kept" in (out / "report.html").read_text()


def test_a_run_that_fails_to_publish_leaves_the_last_report(tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError("no room")

    out, report = tmp_path / "out", tmp_path / "out/report.html"
    add_night(tmp_path / "in", 0)
    inline.curate([tmp_path / "in"], out)
    before = report.read_text()

    add_night(tmp_path / "in", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Output, "_move_in", fail)
        with pytest.raises(ShardwiseError, match="no room"):
            inline.curate([tmp_path / "in"], out)
    assert report.read_text() == before

    with Output(str(out)).claim():  # finishes that publish
        assert "of 160 records kept" in report.read_text()
