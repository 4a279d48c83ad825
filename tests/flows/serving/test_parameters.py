"""What the callers of a served recipe can and cannot change."""

import json
import random
from pathlib import Path

import pytest
from corpora import write_jsonl
from pydantic import BaseModel

from shardwise.flows import InputError, Recipe
from shardwise.flows.serving.parameters import _OPEN, form, with_parameters
from shardwise.infra import storage
from shardwise.infra.cluster.ui_host import is_from_this_machine


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("raw/a", "raw/deep/b", "extra/c", "raw-private/d", "private/e"):
        write_jsonl(tmp_path / f"{name}.jsonl", ["text"])
    return Recipe(
        inputs=["raw"],
        output="outs/main",
        memory="2GB",
        state_db="postgresql://me:hunter2@127.0.0.1/state",
        steps={"custom": {"function": "mine:keep"}, "exact": None, "fuzzy": {"threshold": 0.7}},
        read={"encoding": "cp1251"},
        allow={"inputs": ["extra"], "outputs": ["outs"]},
    )


def leaves(model, prefix=""):
    for name, value in model:
        yield from leaves(value, f"{prefix}{name}.") if isinstance(value, BaseModel) else [prefix + name]


def nested(path):
    name, _, rest = path.partition(".")
    return {name: nested(rest) if rest else "anything"}


def test_the_form_is_filled_from_the_recipe_and_changes_nothing(served):
    filled = form(served)().model_dump(mode="json", warnings=False)
    assert (filled["inputs"], filled["memory"], filled["steps"]) == (
        ["raw"],
        "2GB",
        {"fuzzy": {"threshold": 0.7}},
    )
    assert with_parameters(served, filled).model_dump() == served.model_dump()
    assert with_parameters(served, {}).state_db == served.state_db
    schema = form(served).model_json_schema()
    assert all(
        field["description"]
        for part in (schema, *schema["$defs"].values())
        for field in part["properties"].values()
    )
    assert not any(word in json.dumps([filled, schema]) for word in ("hunter2", "mine:keep", "state_db"))


def test_a_change_leaves_the_rest_as_served(served):
    changes = {"steps": {"fuzzy": {"threshold": 0.9}}, "read": {"skip_damaged": True}, "memory": "1.5GB"}
    recipe = with_parameters(served, changes)
    assert (recipe.steps.fuzzy.threshold, recipe.read.skip_damaged, recipe.memory) == (
        0.9,
        True,
        1_500_000_000,
    )
    assert [step.name for step in recipe.steps.chosen()] == ["custom", "exact", "fuzzy"]
    assert (recipe.steps.custom, recipe.read.encoding) == (served.steps.custom, "cp1251")


def test_every_setting_that_is_not_in_the_form_is_refused(served):
    shown = form(served)().model_dump(warnings=False)
    closed = [path for path in leaves(served) if path not in (*shown, "steps.fuzzy.threshold")]
    closed = [path for path in closed if path.removeprefix("read.") not in shown["read"]]
    assert {"scheduler", "state_db", "work_dir", "allow.inputs", "steps.custom.function"} <= set(closed)
    for path in [*closed, "steps.semantic.model", "steps.tokenize.tokenizer", "steps.fuzzy.__class__", "new"]:
        with pytest.raises(InputError, match="cannot be set by a caller"):
            with_parameters(served, nested(path))


def test_with_every_step_only_the_form_is_open(served):
    steps = dict.fromkeys(type(served.steps).model_fields) | {
        "where": {"condition": "score > 1"},
        "urls": {"block": "private/domains"},
        "quality": {"rules": [], "c4": {"rewrite": False}},
        "custom": {"function": "mine:keep"},
        "decontaminate": {"against": "private", "field": "question"},
        "classify": {"model": "private/quality.bin"},
        "semantic": {"model": "models/private"},
        "tokenize": {"tokenizer": "private/tokenizer.json"},
    }
    served = Recipe(inputs="raw", output="outs/main", steps=steps)
    filled = form(served)().model_dump(mode="json", warnings=False)
    assert with_parameters(served, filled).model_dump() == served.model_dump()
    assert "private" not in json.dumps([filled, form(served).model_json_schema()])
    shown = {f"steps.{step}.{name}" for step, options in filled["steps"].items() for name in options}
    assert shown == {path for path in _OPEN if path.startswith("steps.")}
    closed = set(leaves(served.steps, "steps.")) - shown
    assert {"steps.semantic.model", "steps.tokenize.tokenizer", "steps.decontaminate.against"} <= closed
    for path in closed:
        with pytest.raises(InputError, match=f"{path} cannot be set by a caller"):
            with_parameters(served, nested(path))


@pytest.mark.parametrize(
    "changes",
    [
        {"steps": "exact"},
        {"steps": {"custom": False}},
        {"steps": [{"custom": {"function": "other:keep"}}]},
        {"steps.fuzzy.threshold": 0.5},
        {"steps": {"fuzzy": {"threshold": 7}}},
        {"id_field": {"$ref": {"block_document_slug": "secret/key"}}},
        {"memory": "3GB"},
        {"inputs": ["raw/\0"]},
    ],
)
def test_other_shapes_are_refused(served, changes):
    with pytest.raises(InputError):
        with_parameters(served, changes)


@pytest.mark.parametrize("given", ["raw/deep", "raw/**/*.jsonl", "extra/c.jsonl", "extra/../raw/a.jsonl"])
def test_inputs_inside_the_roots_are_allowed(served, given):
    assert with_parameters(served, {"inputs": [given]}).inputs == [given]


@pytest.mark.parametrize(
    "given",
    [
        *("private", "private/absent", ".", "raw-private", "raw/../private", "raw*", "*/e.jsonl"),
        *("raw/*/../../private", "file://{tmp}/private", "~/private", "s3://tests/raw"),
        *("extra/link", "extra/link/e.jsonl", "extra/link/*", "extra/*/e.jsonl", "extra/**/*.jsonl", "extra"),
        *("extra/file.jsonl", "extra/f*", "extra/saved", "extra/dangling"),
    ],
)
def test_inputs_that_lead_outside_are_refused(served, tmp_path, given, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("extra/link").symlink_to(tmp_path / "private")
    Path("extra/file.jsonl").symlink_to(tmp_path / "private/e.jsonl")
    Path("extra/dangling").symlink_to(tmp_path / "private/absent")
    write_jsonl(
        Path("extra/saved/manifest.json"),
        [{"format_version": 1, "data": [{"path": "../../private/e.jsonl"}]}],
    )
    with pytest.raises(InputError, match="is not allowed"):
        with_parameters(served, {"inputs": ["raw", given.format(tmp=tmp_path)]})


def test_the_recipes_own_inputs_may_hold_links(served, tmp_path):
    Path("raw/link").symlink_to(tmp_path / "private")
    assert with_parameters(served, {"inputs": [str(tmp_path / "raw")]})


def test_outputs_are_confined(served, tmp_path):
    Path("outs/main/.shardwise").mkdir(parents=True)
    Path("outs/link").symlink_to(tmp_path / "private")
    assert with_parameters(served, {"output": "outs/trials/one"}).output == "outs/trials/one"
    for given in ("new", "outs", "outs2/x", "outs/../new", "outs/link/x", "outs/main/data/x", "raw/x"):
        with pytest.raises(InputError, match="is not allowed"):
            with_parameters(served, {"output": given})


def test_s3_prefixes_end_at_a_slash(bucket):
    for name in ("raw/a", "raw-private/b"):
        storage.write_bytes(f"{bucket}/{name}.jsonl", b"{}")
    served = Recipe(inputs=[f"{bucket}/raw/"], output=f"{bucket}/out", allow={"outputs": f"{bucket}/outs"})
    assert with_parameters(served, {"inputs": [f"{bucket}/raw/*.jsonl"], "output": f"{bucket}/outs/a"})
    for given in ("raw-private", "raw*", "raw/../raw-private", "raw/..\\raw-private", "outs2/a", ""):
        for name in ("inputs", "output"):
            with pytest.raises(InputError, match="is not allowed"):
                with_parameters(served, {name: f"{bucket}/{given}"})


def test_no_path_that_is_allowed_resolves_outside(served, tmp_path):
    Path("raw/up").symlink_to(tmp_path)
    rng, parts = random.Random(0), ["raw", "deep", "..", ".", "up", "private", "e.jsonl", "a.jsonl", ""]
    allowed = 0
    for _ in range(500):
        given = "/".join(["raw", *rng.choices(parts, k=rng.randint(1, 3))])
        try:
            with_parameters(served, {"inputs": [given]})
        except InputError:
            continue
        allowed += 1
        assert Path(storage.absolute(given)).resolve().is_relative_to(tmp_path / "raw")
    assert allowed > 10


@pytest.mark.parametrize(
    ("host", "origin", "expected"),
    [
        ("127.0.0.1:4200", "", True),
        ("localhost:4200", "http://localhost:4200", True),
        ("[::1]:4200", "http://[::1]:4200", True),
        ("127.0.0.1:4200", "https://pages.example", False),
        ("127.0.0.1:4200", "null", False),
        ("pages.example:4200", "http://pages.example:4200", False),
        ("[", "", False),
    ],
)
def test_foreign_pages_are_told_from_local_callers(host, origin, expected):
    assert is_from_this_machine({b"host": host.encode(), b"origin": origin.encode()}) == expected
