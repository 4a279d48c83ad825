"""Publishing into an output folder that someone has changed during the run."""

import shutil

import inline
import pytest
from corpora import kept, write_jsonl

from shardwise.flows import ShardwiseError
from shardwise.infra.output.folder import Output


@pytest.fixture
def second_night(tmp_path):
    """An output with one source, and its input folder, which has gained another source since."""
    write_jsonl(tmp_path / "in/a.jsonl", ["one"])
    inline.curate([tmp_path / "in"], tmp_path / "out", steps={})
    write_jsonl(tmp_path / "in/b.jsonl", ["two"])
    return tmp_path / "in", tmp_path / "out"


def before_publishing(monkeypatch, action):
    publish = Output.publish

    def act_and_publish(output, manifest, built):
        action()
        publish(output, manifest, built)

    monkeypatch.setattr(Output, "publish", act_and_publish)


def test_files_that_were_deleted_along_with_the_manifest_are_not_listed_again(second_night, monkeypatch):
    inputs, out = second_night

    def delete():
        (out / "manifest.json").unlink()
        shutil.rmtree(out / "data")

    with monkeypatch.context() as patch:
        before_publishing(patch, delete)
        with pytest.raises(ShardwiseError, match="Run again"):
            inline.curate([inputs], out, steps={})
    assert not (out / "manifest.json").exists()

    inline.curate([inputs], out, steps={})
    assert [record["text"] for record in kept(out)] == ["one", "two"]


def test_deleting_only_the_manifest_does_no_harm(second_night, monkeypatch):
    inputs, out = second_night
    before_publishing(monkeypatch, (out / "manifest.json").unlink)
    inline.curate([inputs], out, steps={})
    assert [record["text"] for record in kept(out)] == ["one", "two"]
