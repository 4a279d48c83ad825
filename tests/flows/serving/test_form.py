"""What the form and the messages of a served recipe tell its callers."""

import logging
import re
from pathlib import Path

import inline
import pytest
import typer.main
from corpora import write_jsonl

from shardwise.flows import InputError, Recipe
from shardwise.flows.cli import app
from shardwise.flows.serving.advice import FormObserver, failure_message, in_form_terms
from shardwise.flows.serving.description import code, describe
from shardwise.flows.serving.parameters import form, with_parameters


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("raw/a", "raw/b", "extra/c", "private/d"):
        write_jsonl(tmp_path / f"{name}.jsonl", [name])
    return Recipe(inputs="raw", output="out", memory="2GB", allow={"inputs": "extra", "outputs": "trials"})


def test_the_description_and_the_help_name_the_folders_in_full(served, tmp_path):
    description, fields = describe(served, ("0 2 * * *", "Asia/Kolkata")), form(served).model_fields
    assert "`0 2 * * *`, in the time zone `Asia/Kolkata`" in description
    assert all(f"`{tmp_path}/{name}`" in description for name in ("raw", "extra", "out", "trials"))
    assert f"within {tmp_path}/extra or {tmp_path}/raw." in fields["inputs"].description
    assert f"{tmp_path}/out, or a folder inside {tmp_path}/trials." in fields["output"].description
    assert "at most 2GB" in fields["memory"].description


def test_a_folders_name_stays_text(served, tmp_path):
    served = served.model_copy(update={"output": "[a](b) `c` <img>"})
    for text in describe(served), form(served).model_fields["output"].description:
        assert f"`` {tmp_path}/[a](b) `c` <img> ``" in text
    assert code("a\n\n# b") == r"`a\n\n# b`"


def test_refusals_name_what_is_allowed(served, tmp_path):
    with pytest.raises(InputError, match=f"is not allowed.* within {tmp_path}/extra or {tmp_path}/raw"):
        with_parameters(served, {"inputs": ["private"]})
    with pytest.raises(InputError, match=f"is not allowed.* {tmp_path}/out, or .* {tmp_path}/trials"):
        with_parameters(served, {"output": "new"})
    with pytest.raises(InputError, match=r"the recipe has no allow\.outputs"):
        with_parameters(Recipe(inputs="raw", output="out"), {"output": "new"})


def test_enter_in_a_field_changes_nothing(served):
    typed = {"output": " trials/a\r\n", "inputs": ["extra\n"], "text_field": [" body\n"], "id_field": "key\n"}
    recipe = with_parameters(served, typed)
    assert (recipe.output, recipe.inputs) == ("trials/a", ["extra"])
    assert (recipe.text_field, recipe.id_field) == ([" body"], "key")
    assert with_parameters(served, {"output": "out\n"}).output == "out"
    for output in "trials/a\nb", "\n":
        with pytest.raises(InputError, match="output"):
            with_parameters(served, {"output": output})


def test_what_the_recipe_spells_with_white_space_is_not_trimmed():
    served = Recipe(inputs="raw ", output="out ", steps={"tokenize": {"tokenizer": "t", "eos": "</s>\n"}})
    filled = form(served)().model_dump(mode="json", warnings=False)
    assert with_parameters(served, filled).model_dump() == served.model_dump()
    assert with_parameters(served, {"steps": {"tokenize": {"eos": "\n"}}}).steps.tokenize.eos == "\n"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Name it with --text-field.", "Name it with the form's text_field."),
        ("Raise --memory or lower --workers.", "Raise the recipe's memory or lower the form's workers."),
        (
            "Run with --workers 1, or --memory 2.5GB.",
            "Run with the form's workers=1, or the recipe's memory=2.5GB.",
        ),
        ("--output-format parquet avoids that.", "the form's output_format=parquet avoids that."),
        ("Use --set read.skip_damaged=true.", "Use the form's read.skip_damaged=true."),
        ("Use --set tokenize.eos=TOKEN.", "Use the form's steps.tokenize.eos=TOKEN."),
        ("See --set semantic.model", "See the recipe's steps.semantic.model"),
        ("Use --set 'read.columns=[a,b]'.", "Use the recipe's read.columns=[a,b]."),
        ("Use --set read.encoding=utf-8, it's safe.", "Use the recipe's read.encoding=utf-8, it's safe."),
        ("Or pass --forget-missing, which drops.", "Or set the form's forget_missing, which drops."),
        ("/raw/--memory and '--memory' and --memory.txt (--gpus all)", None),
    ],
)
def test_flags_become_fields(message, expected):
    assert in_form_terms(message) == (expected or message)


def test_no_flag_of_a_setting_is_left_in_a_message():
    flags = [flag for option in typer.main.get_command(app).commands["run"].params for flag in option.opts]
    settings = {flag for flag in flags if flag.startswith("--")} - {
        "--recipe",
        "--set",
        "--trial",
        "--trial-size",
    }
    assert "--forget-missing" in settings
    assert not [flag for flag in settings if in_form_terms(f"Try {flag}.") == f"Try {flag}."]


def test_warnings_in_the_log_name_fields_too(caplog):
    FormObserver(logging.getLogger("served")).warn("Name it with --text-field.")
    assert caplog.messages == ["Name it with the form's text_field."]


def failure(served, parameters):
    chosen = with_parameters(served, parameters)
    with pytest.raises(InputError) as error:
        inline.curate(chosen.inputs, chosen.output)
    return failure_message(str(error.value), chosen, served)


def test_one_chosen_file_is_offered_another_output_before_any_loss(served, tmp_path):
    inline.curate(served.inputs, served.output)
    message = failure(served, {"inputs": ["raw/a.jsonl"]})
    order = f"b.jsonl.* form's output to a new folder.* {tmp_path}/trials.* form's forget_missing"
    assert re.search(order, message)
    assert " --" not in message

    Path("raw/b.jsonl").unlink()
    message = failure(served, {})
    assert "the form's forget_missing" in message
    assert "new folder" not in message
