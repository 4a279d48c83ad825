"""A takedown that is killed leaves the old output or the new one, and the next command finishes it."""

import math

import pytest
from leaks import holders, text
from places import Project

from shardwise.flows.observer import Observer
from shardwise.flows.takedown.removal import take_down
from shardwise.infra import storage
from shardwise.infra.output.manifest import published_manifest
from shardwise.loader import Tokens

SECRET = text("secret")
_WRITING = ("Sink", "write_bytes", "write_blocks", "move", "remove", "remove_folder")


class Killed(BaseException):
    pass


def remove_watching(project, before_write):
    def watched(operation):
        def call(uri, *arguments, **options):
            before_write(uri)
            return operation(uri, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in _WRITING:
            patch.setattr(storage, name, watched(getattr(storage, name)))
        project.remove("secret")


def kill_at(project, part_of_address):
    """From then on every write fails, so no clean-up runs."""
    dead = False

    def kill(uri):
        nonlocal dead
        if dead := dead or part_of_address in uri:
            raise Killed

    with pytest.raises(Killed):
        remove_watching(project, kill)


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
    """A copy of the folder that is made before a write is what a kill at that moment would leave."""
    (original, steps), copies = make(tmp_path / "original", tokenizer), {}

    def copy(uri):
        state = frozenset(storage.unchanged_since(original.out, math.inf).items())
        if state not in copies:
            copies[state] = original.copy(str(tmp_path / str(len(copies))))

    remove_watching(original, copy)
    states = []
    for project in copies.values():
        states.append(is_new := check_whole(project))
        if is_new and states.count(True) == 1:
            project.run(steps=steps)
        else:
            if is_new and states.count(True) == 2:
                project.delete_state()
            take_down(project.out, ["a.jsonl:1"], Observer(), from_list=["a.jsonl:1"])
        check_finished(project)
    assert states == sorted(states)
    assert min(states.count(False), states.count(True)) > 5


def test_on_s3_before_and_after_the_manifest_is_replaced_and_on_the_next_night(bucket, tokenizer):
    project, steps = make(bucket, tokenizer)
    kill_at(project, "/out/manifest.json")
    assert not check_whole(project)
    kill_at(project, "/out/data/")
    assert check_whole(project)
    project.remove("secret")
    check_finished(project)
    project.write("b.jsonl", [{"id": "copy", "text": f"{SECRET} bob@mail.org"}])
    project.run(steps=steps)
    check_finished(project)
