"""A takedown that is killed leaves the old output or the new one, and the next command finishes it."""

import itertools

import pytest
from leaks import holders, text
from places import Project

from shardwise.infra import storage
from shardwise.infra.output.manifest import published_manifest
from shardwise.loader import Tokens

SECRET = text("secret")
_WRITING = ("Sink", "write_bytes", "write_blocks", "move", "remove", "remove_folder")


class Killed(BaseException):
    pass


def remove_until(project, is_fatal):
    """From the first fatal write on, every write fails, so no clean-up runs. Returns whether one was."""
    dead = False

    def guarded(operation):
        def call(uri, *arguments, **options):
            nonlocal dead
            if dead := dead or is_fatal(uri):
                raise Killed
            return operation(uri, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in _WRITING:
            patch.setattr(storage, name, guarded(getattr(storage, name)))
        try:
            project.remove("secret")
        except Killed:
            assert dead
    return dead


def make(root, tokenizer):
    project, steps = Project(root), ["pii", "exact", {"tokenize": {"tokenizer": tokenizer}}]
    project.write("a.jsonl", [{"id": id, "text": f"{text(id)} ann@mail.org"} for id in ("secret", "other")])
    project.run(steps=steps)
    return project, steps


def check_whole(project):
    """Returns whether it is the new output."""
    assert [problem for problem in project.problems() if not problem.endswith("is not in the manifest")] == []
    is_new = bool(published_manifest(project.out).takedowns)
    assert project.ids() == (["other"] if is_new else ["secret", "other"])
    assert len(Tokens(project.out)) == len(project.ids())
    return is_new


def check_finished(project):
    assert (project.ids(), holders(project.out, SECRET), project.problems()) == (["other"], [], [])
    assert [entry.kind for entry, _ in project.history()].count("takedown") == 1


def test_at_each_write_to_a_disk(tmp_path, tokenizer):
    original, steps = make(tmp_path / "original", tokenizer)
    states = []
    for allowed in itertools.count():
        project, writes = original.copy(str(tmp_path / str(allowed))), itertools.count()
        if not remove_until(project, lambda uri: next(writes) == allowed):  # noqa: B023
            break
        states.append(is_new := check_whole(project))
        if is_new and states.count(True) == 1:
            project.run(steps=steps)
        else:
            if is_new and states.count(True) == 2:
                project.delete_state()
            project.remove("secret")
        check_finished(project)
    assert states == sorted(states)
    assert min(states.count(False), states.count(True)) > 5


def test_on_s3_before_and_after_the_manifest_is_replaced(bucket, tokenizer):
    project, _ = make(bucket, tokenizer)
    assert remove_until(project, lambda uri: uri.endswith("/out/manifest.json"))
    assert not check_whole(project)
    assert remove_until(project, lambda uri: "/out/data/" in uri)
    assert check_whole(project)
    project.remove("secret")
    check_finished(project)
