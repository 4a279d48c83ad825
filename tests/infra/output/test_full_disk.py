"""Publishing from a work folder on another file system, onto a disk that is too small."""

import errno
import os

import inline
import pytest
from corpora import mixed_texts, result, write_jsonl

from shardwise.flows import ShardwiseError
from shardwise.infra import storage
from shardwise.infra.output.folder import Output


class Disk:
    """Makes the folder `out` a file system of its own, which takes only `room` more bytes."""

    def __init__(self, out, monkeypatch):
        self.room = float("inf")
        write = storage.Sink.write

        def is_ours(path):
            return str(path).startswith(f"{out}/")

        def within_one_disk(function):
            def call(origin, target):
                if is_ours(origin) != is_ours(target):
                    raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
                return function(origin, target)

            return call

        def write_if_it_fits(sink, data):
            self.room -= memoryview(data).nbytes if is_ours(sink.uri) and "report" not in sink.uri else 0
            if self.room < 0 and is_ours(sink.uri):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return write(sink, data)

        monkeypatch.setattr(os, "replace", within_one_disk(os.replace))
        monkeypatch.setattr(os, "link", within_one_disk(os.link))
        monkeypatch.setattr(storage.Sink, "write", write_if_it_fits)


def published(out):
    return {
        file: file.read_bytes()
        for file in out.rglob("*")
        if file.is_file() and ".shardwise" not in file.parts
    }


@pytest.mark.parametrize("copied_first", [True, False])
def test_the_old_output_stays_whole_and_a_rerun_with_room_succeeds(tmp_path, monkeypatch, copied_first):
    """Files are not copied first if the plan to move them was left by a run of version 0.1."""
    out, source, publish = tmp_path / "out", tmp_path / "in.jsonl", Output.publish
    settings = {"work_dir": tmp_path / "work", "shard_size": "20KB", "steps": "exact"}
    disk = Disk(out, monkeypatch)
    inline.curate([write_jsonl(source, mixed_texts(50))], out, **settings)
    before = published(out)
    write_jsonl(source, mixed_texts(200, seed=1))

    def publish_with_half_the_room(output, manifest, built):
        disk.room = sum(entry.size for entry in manifest.files()) // 2
        publish(output, manifest, built)

    with monkeypatch.context() as patch:
        patch.setattr(Output, "publish", publish_with_half_the_room)
        if not copied_first:
            patch.setattr(Output, "_copy_to_output_disk", lambda output, new: {})
        with pytest.raises(ShardwiseError, match=f"disk is full: publishing into {out} .* mounted at /"):
            inline.curate([source], out, **settings)
    assert published(out) == before
    assert not list(out.glob(".shardwise/incoming/*"))
    with Output(str(out), str(tmp_path / "work")).claim():  # No plan is left to fail the next run.
        assert published(out) == before

    disk.room = float("inf")
    inline.curate([source], out, pool := inline.InlinePool(), **settings)
    assert not pool.ran("scan")
    assert bool(pool.ran("write")) != copied_first
    inline.curate([source], tmp_path / "fresh", steps="exact")
    assert result(out) == result(tmp_path / "fresh")
    data = {file.read_bytes() for file in out.glob("data/*")}
    assert not any(file.read_bytes() in data for file in (tmp_path / "work").rglob("*") if file.is_file())
