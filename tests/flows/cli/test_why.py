import inline
import pytest
from corpora import write_jsonl

from shardwise.flows.cli.why import show_why


@pytest.mark.parametrize("name", ["caf\udce9.jsonl", r"caf\udce9.jsonl"], ids=["as it is", "as it is shown"])
def test_a_source_whose_name_is_not_unicode_is_found_and_shown(tmp_path, capsys, name):
    write_jsonl(tmp_path / "in/caf\udce9.jsonl", ["twice", "twice"])
    inline.curate([tmp_path / "in"], tmp_path / "out", steps="exact")
    show_why(str(tmp_path / "out"), f"{name}:2")
    shown = capsys.readouterr().out
    assert "was removed by exact" in " ".join(shown.split())
    assert shown.count("twice") == 2


@pytest.mark.parametrize("id", ["<urn:uuid:7>", "urn:uuid:7"])
def test_the_angle_brackets_of_a_page_id_may_be_left_out(tmp_path, capsys, id):
    source = write_jsonl(tmp_path / "in.jsonl", [{"id": "<urn:uuid:7>", "text": "A page."}])
    inline.curate([source], tmp_path / "out", steps="exact")
    show_why(str(tmp_path / "out"), id)
    assert "<urn:uuid:7>" in capsys.readouterr().out


def test_a_score_that_is_a_count_has_no_decimals(tmp_path, capsys):
    source = write_jsonl(tmp_path / "in.jsonl", ["x" * 36])
    inline.curate([source], tmp_path / "out", steps={"quality": {"min_characters": 50}})
    show_why(str(tmp_path / "out"), "r0")
    assert "min_characters, score 36.\n" in capsys.readouterr().out
