"""README.md as a file: what it gives away, and what becomes of a person's own words in it."""

import pytest
from corpora import write_jsonl
from inline import curate
from markdown_it import MarkdownIt
from reports import Warnings
from vocabularies import byte_level, save

from shardwise.flows import ShardwiseError
from shardwise.flows.cli.verify import show_verification
from shardwise.infra import storage
from shardwise.infra.output.folder import Output


def night(tmp_path, number, out=None):
    write_jsonl(tmp_path / f"in/{number}.jsonl", [f"text {number}"])
    curate(tmp_path / "in", out or tmp_path / "out", observer=(warnings := Warnings()), steps={})
    return warnings


def test_text_below_the_card_stays(tmp_path):
    card = tmp_path / "out/README.md"
    night(tmp_path, 0)
    card.write_bytes(card.read_bytes() + b"\n## Licence\n\xff mine\n")
    assert night(tmp_path, 1) == []
    assert b"read 2 records" in card.read_bytes()
    assert card.read_bytes().endswith(b"-->\n\n## Licence\n\xff mine\n")
    assert list(card.parent.glob("README*")) == [card]


@pytest.mark.parametrize(
    "edit", [lambda card: "My notes", lambda card: card.replace("---", "---\nlicense: mit", 1)]
)
def test_a_readme_that_a_person_wrote_or_changed_is_saved(tmp_path, edit):
    card = tmp_path / "out/README.md"
    night(tmp_path, 0)
    card.write_text(mine := edit(card.read_text()))
    (warning,) = night(tmp_path, 1)
    (saved,) = card.parent.glob("README-*.md")
    assert saved.read_text() == mine
    assert saved.name in warning
    assert night(tmp_path, 2) == []
    show_verification(str(card.parent))
    assert curate(card.parent, tmp_path / "again", steps={}).counts.read == 3


def test_a_publish_that_was_cut_short_installs_its_card_later_and_saves_edits(tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError("no room")

    card = tmp_path / "out/README.md"
    night(tmp_path, 0)
    with monkeypatch.context() as patch:
        patch.setattr(Output, "_move_in", fail)
        with pytest.raises(ShardwiseError, match="no room"):
            night(tmp_path, 1)
    assert "read 1 record " in card.read_text()
    card.write_text("My notes")
    assert len(night(tmp_path, 1)) == 1
    assert "read 2 records" in card.read_text()
    assert [file.read_text() for file in card.parent.glob("README-*")] == ["My notes"]


def test_the_card_on_s3_is_that_on_a_disk(tmp_path, bucket):
    night(tmp_path, 0)
    storage.write_bytes(f"{bucket}/out/.shardwise/earlier", b"")
    storage.write_bytes(f"{bucket}/out/README.md", b"My notes")
    (warning,) = night(tmp_path, 0, f"{bucket}/out")
    assert storage.read_bytes(f"{bucket}/out/README.md") == (tmp_path / "out/README.md").read_bytes()
    (saved,) = (name for name in storage.names(f"{bucket}/out") if name.startswith("README-"))
    assert saved in warning


def test_the_card_counts_what_each_step_removed_and_changed(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ["ask a@b.org", "ask c@d.org", "hello"])
    curate(source, tmp_path / "out", steps="pii,exact")
    card = (tmp_path / "out/README.md").read_text()
    assert "| pii | 0 | 2 |" in card
    assert "| exact | 1 | 0 |" in card


def test_names_stay_text_and_no_folder_or_password_is_named(tmp_path):
    names = ["a|b`c``.jsonl", "<img src=x>\n# [x](y).jsonl", "back\\|slash.jsonl", "\x1b[2J.jsonl"]
    for n, name in enumerate(names):
        write_jsonl(tmp_path / "in" / name, [{"text": f"text {n}", "lang": "`|<b>"}])
    steps = {
        "where": {"condition": "text != '`|<i>'"},
        "tokenize": {"tokenizer": save(tmp_path / "bpe", byte_level())},
    }
    curate(tmp_path / "in", tmp_path / "out", steps=steps, state_db=f"sqlite:///{tmp_path}/secret.db")
    card = (tmp_path / "out/README.md").read_text()
    assert tmp_path.name not in card
    assert "secret" not in card
    blocks = MarkdownIt().enable("table").parse(card.partition("\n---\n")[2])
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline", "softbreak"}
    shown = {span.content for span in spans if span.type == "code_inline"}
    assert {names[0], r"<img src=x>\n# [x](y).jsonl", r"\x1b[2J.jsonl", "`|<b>", "bpe"} <= shown
    assert "condition: text != '`|<i>'" in shown
