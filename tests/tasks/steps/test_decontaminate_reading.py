import gzip
import json
import zipfile

import corpora
import pytest
from corpora import article
from inline import InlinePool, curate
from reports import Warnings

from shardwise.flows import InputError, Recipe
from shardwise.flows.recipe.loading import build_recipe
from shardwise.flows.trial import run_trial

PLANET = "Which planet in our solar system has the shortest year of them all?"
GASES = "Which of these gases makes up most of the air that we breathe?"
FRENCH = "Quelle rivière traverse la forêt où l'élève a passé l'été dernier avec sa mère ?"


def own_warnings(warnings):
    return [text for text in warnings if text.startswith("decontaminate")]


def run(tmp_path, texts, pool=None, **options):
    """The ids that are kept, and the step's warnings."""
    if not (source := tmp_path / "in.jsonl").exists():
        corpora.write_jsonl(source, [*texts, "Hello"])
    curate(source, tmp_path / "out", pool, observer := Warnings(), steps={"decontaminate": options})
    return corpora.kept_ids(tmp_path / "out")[:-1], own_warnings(observer)


@pytest.mark.parametrize("last", ["answer", "key"])
def test_the_columns_of_a_file_without_a_header_can_be_named(tmp_path, last):
    (folder := tmp_path / "headerless").mkdir()
    (folder / "space_test.csv").write_text(
        f"{PLANET},Mercury,Venus,Mars,Earth,A\n"
        '"If a train travels sixty miles in one hour, how far does it go in three hours?",60,120,180,240,C\n'
        f"{GASES},Oxygen,Nitrogen,Argon,Helium,B\n"
    )
    with pytest.raises(InputError, match=r"no header.*decontaminate\.read\.columns="):
        run(tmp_path, [PLANET, GASES], against=folder)
    read = {"columns": ["question", "A", "B", "C", "D", last]}
    assert run(tmp_path, [PLANET, GASES], against=folder, read=read) == ([], [])
    reasons = [row["reason"].rpartition("/")[2] for row in corpora.removed(tmp_path / "out")]
    assert reasons == ["space_test.csv:1", "space_test.csv:3"]


def test_the_options_are_set_and_checked_like_those_for_inputs():
    flags, against = {"inputs": "in", "output": "out"}, "decontaminate.against=b"
    recipe = build_recipe(None, flags, [against, "decontaminate.read.separator=tab", "read.encoding=cp1252"])
    read = recipe.steps.decontaminate.read
    assert (read.separator, read.encoding, recipe.read.separator) == ("\t", None, None)
    assert read.model_dump().keys() == recipe.read.model_dump().keys()
    assert Recipe.model_validate(recipe.model_dump(mode="json")) == recipe
    with pytest.raises(InputError, match="did you mean 'columns'"):
        build_recipe(None, flags, [against, "decontaminate.read.colums=[a]"])


def test_changed_options_are_noticed(tmp_path):
    (file := tmp_path / "bench.txt").write_text(
        f"{PLANET}\n\nIs it Mars or is it Venus\nor is it the Earth?\n"
    )
    texts = ["Is it Mars or is it Venus or is it the Earth?"]
    assert run(tmp_path, texts, against=file)[0] == ["r0"]
    assert run(tmp_path, texts, against=file, read={"text_unit": "paragraph"}) == ([], [])


def test_a_code_page_is_warned_about_until_it_is_named(tmp_path):
    (file := tmp_path / "bench.csv").write_bytes(f"id,question\n1,{FRENCH}\n".encode("cp1252"))
    kept, (warning,) = run(tmp_path, [FRENCH], against=file)
    assert not kept
    assert str(file) in warning
    assert "--set decontaminate.read.encoding=" in warning
    assert run(tmp_path, [FRENCH], pool := InlinePool(), against=file) == ([], [warning])
    assert not pool.ran("scan")
    recipe = Recipe(inputs=tmp_path / "in.jsonl", output="unused", steps={"decontaminate": {"against": file}})
    run_trial(recipe, None, observer := Warnings()).report.unlink()
    assert own_warnings(observer) == [warning]
    assert run(tmp_path, [FRENCH], against=file, read={"encoding": "cp1252"}) == ([], [])


def test_unreadable_items_are_an_error_or_else_a_warning(tmp_path):
    lines = [json.dumps({"question": PLANET}), '{"question": "cut', json.dumps({"question": GASES})]
    (file := tmp_path / "bench.jsonl").write_text("\n".join(lines))
    kept, (warning,) = run(tmp_path, [PLANET, GASES], against=file, read={"max_rejected": 0.5})
    assert not kept
    assert "1 of 3 items" in warning
    assert f"{file}:2 cannot be read" in warning
    for read in {}, {"max_rejected": 0.2}:
        with pytest.raises(InputError, match=r"jsonl:2 cannot be read.*decontaminate\.read\.max_rejected"):
            run(tmp_path, [], against=file, read=read)


def test_files_that_are_left_out_are_named(tmp_path):
    folder = corpora.write_jsonl(tmp_path / "bench/a.jsonl", [PLANET]).parent
    (folder / "README.md").write_text("About these questions")
    (folder / "loader.py").write_text("import json")
    assert run(tmp_path, [PLANET], against=folder) == ([], [])
    with zipfile.ZipFile(folder / "b.zip", "w") as archive:
        archive.writestr("b.txt", GASES)
    whole = "".join(json.dumps({"text": article(n)}) + "\n" for n in range(500))
    (folder / "c.jsonl.gz").write_bytes(gzip.compress(whole.encode())[:-100])
    with pytest.raises(InputError, match=r"c\.jsonl\.gz is damaged.*decontaminate\.read\.skip_damaged"):
        run(tmp_path, [], against=folder)
    kept, (skipped, damaged) = run(tmp_path, [], against=folder, read={"skip_damaged": True})
    assert not kept
    assert "b.zip: it is an archive" in skipped
    assert "c.jsonl.gz, which is damaged" in damaged


def test_a_text_that_renders_an_item_does_not_hide_its_short_question(tmp_path):
    question, answer = "Which planet has the shortest year of them all?", "Mercury, which needs just 88 days."
    item = {"question": question, "answer": answer, "text": f"{question} {answer}"}
    (benchmark := tmp_path / "benchmark.jsonl").write_text(json.dumps(item))
    assert run(tmp_path, [question], against=benchmark) == ([], [])


def test_prose_of_a_benchmark_that_is_not_searched_for_is_named(tmp_path):
    item = {"text": PLANET, "stem": GASES, "rationale": FRENCH}
    (benchmark := tmp_path / "benchmark.jsonl").write_text(json.dumps(item))
    kept, (warning,) = run(tmp_path, [GASES], against=benchmark)
    assert len(kept) == 1
    assert f"the prose in stem of {benchmark} is not searched for" in warning
    assert "name it with decontaminate.field." in warning
    assert run(tmp_path, [GASES], against=benchmark, field="stem") == ([], [])


def test_the_listings_warnings_are_passed_on_in_every_run(tmp_path):
    for split, question in [("train", GASES), ("test", PLANET)]:
        corpora.write_jsonl(tmp_path / f"bench/{split}.jsonl", [{"question": question}])
    for _ in range(2):
        kept, (warning,) = run(tmp_path, [PLANET, GASES], against=tmp_path / "bench")
        assert kept == []
        assert "holds the splits test and train, and the items of all are searched for" in warning


def test_the_named_field_decides_whether_an_object_is_an_item_or_wraps_them(tmp_path):
    item = {"riddle": PLANET, "notes": [{"text": GASES}, {"text": FRENCH}]}
    (file := tmp_path / "bench.json").write_text(json.dumps(item, indent=1))
    assert run(tmp_path, [PLANET, GASES], against=file, field="riddle")[0] == ["r1"]
