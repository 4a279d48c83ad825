import pydantic
import pytest

from shardwise.flows import InputError, Recipe
from shardwise.flows.recipe.loading import build_recipe

RECIPE = """\
inputs: [données/]
output: 2026-01-01
memory: 16GB
steps:
  exact:
  fuzzy: {threshold: 0.85}
"""


def load(tmp_path, content, flags=None, assignments=()):
    (path := tmp_path / "recipe.yaml").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return build_recipe(str(path), flags or {}, assignments)


def test_flags_override_the_file_and_assignments_override_flags(tmp_path):
    recipe = load(tmp_path, RECIPE, {"memory": "8GB", "workers": 2}, ["workers=3", "read.skip_damaged=true"])
    assert (recipe.inputs, recipe.output) == (["données/"], "2026-01-01")
    assert (recipe.memory, recipe.workers, recipe.read.skip_damaged) == (8_000_000_000, 3, True)


def test_the_steps_flag_chooses_steps_and_the_file_still_gives_their_options(tmp_path):
    (step,) = load(tmp_path, RECIPE, {"steps": "fuzzy"}).steps.chosen()
    assert (step.name, step.threshold) == ("fuzzy", 0.85)


def test_steps_run_in_their_own_order_and_an_assignment_turns_one_on():
    flags = {"inputs": ["a"], "output": "b", "steps": "fuzzy, exact"}
    recipe = build_recipe(None, flags, ["custom.function=mine:keep"])
    assert [step.name for step in recipe.steps.chosen()] == ["custom", "exact", "fuzzy"]


def test_an_empty_setting_has_its_default_and_a_share_may_have_three_zeros(tmp_path):
    recipe = load(tmp_path, RECIPE.replace("0.85", "1.000") + "id_field:\n")
    assert (recipe.id_field, recipe.steps.fuzzy.threshold) == ("id", 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same(tmp_path, encoding):
    assert load(tmp_path, RECIPE.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, RECIPE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RECIPE.replace("memory", "memroy"), "did you mean 'memory'"),
        (RECIPE + "pii:\n", "'pii' is a step, so indent it under `steps:`"),
        (RECIPE.replace("  ", ""), "'exact' is a step, so indent it"),
        (RECIPE + "Pii:\n", "unknown key 'Pii'"),
        (RECIPE + "    pii:\n", "not valid YAML"),
        (RECIPE.replace("exact:\n", "exact:\n    pii:\n"), "exact: unknown key 'pii'"),
        (RECIPE + "  quality: {min_characters: 1.000}\n", "min_characters: this could be 1 or 1000"),
        (RECIPE + "  quality: {languages: {de: {max_words: 100.000}}}\n", "could be 100 or 100000"),
        (RECIPE + "read: {columns: 5}\n", "read.columns: expected a list"),
        (RECIPE + "---\nmemory: 1GB\n", "expected a single document in the stream, but found another"),
        (RECIPE + "memory: 1GB\n", "line 7 is not valid YAML: 'memory' is given twice"),
        (RECIPE.replace("  exact", "\texact"), "line 5.*not tabs"),
        (RECIPE.replace(": 16", ":\xa016"), "no-break spaces"),
        (RECIPE.replace("0.85", "high"), "fuzzy.threshold"),
        (RECIPE.encode("cp1252"), "Save it as UTF-8"),
        ("- exact\n", "must hold settings"),
        ("output: !!python/name:os.system\n", "not valid YAML"),
    ],
)
def test_a_bad_recipe_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content)


def test_a_recipe_survives_the_manifest_without_its_password(tmp_path):
    recipe = Recipe(inputs=tmp_path, output=tmp_path / "out", state_db="postgresql://me:s3cret@db/x")
    assert "s3cret" not in recipe.model_dump_json() + repr(recipe)
    assert Recipe.model_validate(recipe.model_dump(mode="json") | {"state_db": recipe.state_db}) == recipe


def test_python_callers_get_the_nearest_key_too():
    with pytest.raises(pydantic.ValidationError, match="did you mean 'workers'"):
        Recipe(inputs=["a"], output="b", worker=2)
