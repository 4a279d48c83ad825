import contextlib
from concurrent.futures import ThreadPoolExecutor

import inline
import pytest
from corpora import write_jsonl
from processes import wait_for

from shardwise.flows import InputError, ShardwiseError
from shardwise.infra import storage
from shardwise.infra.output.folder import Output
from shardwise.infra.storage import lease
from shardwise.infra.storage.lease import Lease


def abandoned(uri, lock):
    """A lease whose holder was killed."""
    held = Lease(uri, "out", lock).__enter__()
    held._ended.set()
    return held


def test_a_run_from_another_host_is_refused_until_the_first_ends(bucket, tmp_path, monkeypatch):
    source, out = write_jsonl(tmp_path / "in.jsonl", ["a"]), f"{bucket}/out"
    with Output(out).claim():
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
        assert Output(out).in_use()
        with pytest.raises(InputError, match="Another run is using"):
            inline.curate([source], out)
    assert not Output(out).in_use()
    assert inline.curate([source], out).counts.kept == 1


def test_of_many_that_race_one_wins(bucket):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        tries = [threads.submit(stack.enter_context, Lease(f"{bucket}/l", "out", str(n))) for n in range(8)]
        errors = [attempt.exception() for attempt in tries]
    assert errors.count(None) == 1
    assert all(isinstance(error, InputError) for error in errors if error)


def test_a_killed_run_is_resumed_at_once_from_its_own_host(bucket):
    abandoned(uri := f"{bucket}/lease", "here")
    with pytest.raises(InputError, match="expires within"), Lease(uri, "out", "there"):
        pass
    with Lease(uri, "out", "here"):
        assert lease.is_held(uri)


def test_a_lease_expires_unless_it_is_renewed(bucket, monkeypatch):
    monkeypatch.setattr(lease, "LIFETIME", 3)
    with Lease(f"{bucket}/kept", "out", "first"):
        first = abandoned(uri := f"{bucket}/lease", "first")
        wait_for(lambda: not lease.is_held(uri))
        wait_for(lambda: lease.is_held(f"{bucket}/kept"), 10)
    with Lease(uri, "out", "second") as second:
        with pytest.raises(ShardwiseError, match="took over"):
            first.confirm()
        first.__exit__()
        second.confirm()


def test_a_write_whose_answer_is_lost_keeps_the_lease(bucket, proxy):
    left = proxy.fail(["lose", None, "lose"], lambda method, path: method == "PUT")
    with Lease(f"{bucket}/lease", "out", "here") as held:
        held.confirm()
        held.confirm()
    assert not left
    assert not lease.is_held(f"{bucket}/lease")


def test_a_run_that_lost_its_lease_publishes_nothing(bucket, tmp_path):
    source, out = write_jsonl(tmp_path / "in.jsonl", ["a"]), f"{bucket}/out"

    def take_over(attempt):
        if attempt.name.startswith("write"):
            storage.write_bytes(f"{out}/.shardwise/lease", b'{"host": "b", "lock": "b", "run": "b"}')

    with pytest.raises(ShardwiseError, match="took over"):
        inline.curate([source], out, inline.InlinePool(take_over))
    assert storage.names(out) == [".shardwise"]
    assert Output(out).in_use()
