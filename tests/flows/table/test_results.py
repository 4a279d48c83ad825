"""What a result holds, what later results reuse, and what is left behind."""

import functools
import gc
import html
import os
import pickle
import subprocess
import sys

import classifiers
import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest
import sqlalchemy as sa
from corpora import article, mixed_texts, words, write_jsonl
from frames import KINDS, as_kind

from shardwise.flows import InputError, Recipe, curate, curate_table
from shardwise.infra.attempts import ShardAttempt
from shardwise.tasks.steps.classify.fasttext_scorer import FastTextScorer


def near_copy(seed, last="end"):
    return " ".join([*words(seed)[:-1], last])


def calls_of(monkeypatch, kind, method):
    """The arguments of each call from now on, with the object first."""
    calls, original = [], getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


def test_groups_follow_a_twin_that_a_later_step_removed():
    texts = [article(1), near_copy(1), article(2), near_copy(1), article(3), article(2)]
    result = curate_table(texts)
    assert result.removed.column_names == ["row", "step", "reason", "score", "twin_row"]
    assert result.removed["twin_row"].to_pylist() == [0, 1, 2]
    assert result.groups == {0: [1, 3], 2: [5]}
    assert repr(result) == "<TableResult: 3 of 6 rows kept, 3 removed, 0 rejected>"


def test_a_row_that_is_not_kept_has_no_group(tmp_path):
    model = classifiers.save_fasttext(tmp_path / "hq.bin")
    steps = {"exact": {}, "classify": {"model": model, "label": "hq", "min_score": 0.5}}
    result = curate_table([{"text": classifiers.text(n % 10)} for n in range(20)], steps)
    assert 0 < len(result.groups) == len(result.kept) < 10


@pytest.mark.parametrize("kind", KINDS)
def test_references_remove_their_duplicates(kind):
    references = as_kind(kind, [{"content": text} for text in (article(9), article(1), article(2))])
    result = curate_table([article(3), article(2), near_copy(1), article(3)], references=references)
    assert (result.kept, result.groups, result.counts.read) == ([article(3)], {0: [3]}, 4)
    assert result.removed.select(["row", "twin_row", "reference", "reference_row"]).to_pydict() == {
        "row": [1, 2, 3],
        "twin_row": [None, None, 0],
        "reference": ["references", "references", None],
        "reference_row": [2, 1, None],
    }
    assert "Row 1 of <bdi>references</bdi>" in result._repr_html_()
    assert result.with_steps("exact").counts.kept == 2


def test_references_may_be_several_tables_and_files(tmp_path):
    file, texts = write_jsonl(tmp_path / "test.jsonl", [article(1)]), [article(n) for n in range(4)]
    result = curate_table(texts, references=[pd.Series([article(2)]), file])
    assert result.removed["reference"].to_pylist() == [str(file), "references[0]"]
    assert curate_table(texts, references=str(file)).counts.removed == 1
    assert curate_table(texts, references=texts[2:]).kept == texts[:2]
    assert (
        curate_table(texts, references=[texts[:1], [{"text": texts[1]}], pa.array(texts[2:3])]).kept
        == texts[3:]
    )
    for names in [str(tmp_path)], ["missing", "val*.jsonl.gz"]:
        with pytest.raises(InputError, match="looks like the name of a file"):
            curate_table(texts, references=names)

    result = curate_table([near_copy(1)], references=file)
    file.unlink()
    assert "weakest" in result._repr_html_()
    assert result.warnings == ["no row is left: fuzzy removed 1, and result.removed has the reasons"]


@pytest.mark.parametrize("malformed", [[{"note": "no turn"}], ["no turn"]], ids=str)
def test_one_malformed_chat_does_not_make_a_table_of_each_reference(malformed):
    chats = [
        [{"role": "user", "content": article(n)}, {"role": "assistant", "content": "Yes."}] for n in range(3)
    ]
    result = curate_table(chats, references=[chats[0], malformed, chats[2]])
    assert result.kept == [chats[1]]
    assert result.removed.select(["reference", "reference_row"]).to_pydict() == {
        "reference": ["references", "references"],
        "reference_row": [0, 2],
    }
    assert result.warnings == []


def test_references_that_cannot_match_get_a_warning():
    frame = pd.DataFrame({"question": ["What is the capital of France?"], "answer": ["Paris"]})
    (warning,) = curate_table(frame, references=frame["question"]).warnings
    assert warning.startswith("the references are plain texts, but the inputs are examples")
    assert curate_table(frame, text_field="question", references=frame["question"]).counts.kept == 0
    with pytest.raises(InputError, match=r"Fields found: q .* as in references=test\['name'\]\.$"):
        curate_table(frame, references=pd.DataFrame({"q": ["hello"]}))
    with pytest.raises(InputError, match="not the column itself"):
        curate_table(frame, text_field=frame["question"])


def test_a_result_cannot_be_pickled():
    with pytest.raises(TypeError, match=r"result\.kept"):
        pickle.dumps(curate_table(["a"]))


def test_another_threshold_scans_nothing(monkeypatch):
    result = curate_table(mixed_texts(100))
    attempts = calls_of(monkeypatch, ShardAttempt, "run")
    assert result.with_steps({"exact": {}, "fuzzy": {"threshold": 0.5}}).counts.kept < result.counts.kept
    assert result.with_steps({"fuzzy": {"threshold": 0.99}}).counts.kept > result.counts.kept
    stages = {attempt.name.split()[0] for attempt, *_ in attempts}
    assert "fuzzy-settle" in stages
    assert not [stage for stage in stages if stage.startswith(("scan", "exact"))]


def test_a_model_sees_each_text_once(model, monkeypatch, tmp_path):
    from shardwise.tasks.steps.semantic.encoder import Encoder

    texts = [classifiers.text(n, 40) for n in range(20)]
    texts += [f"{text} w1" for text in texts[:5]]
    classify = {"model": classifiers.save_fasttext(tmp_path / "hq.bin"), "label": "hq"}
    calls = calls_of(monkeypatch, Encoder, "encode"), calls_of(monkeypatch, FastTextScorer, "score")

    def steps(fuzzy, semantic):
        options = {"model": model, "threshold": semantic}
        return {"fuzzy": {"threshold": fuzzy}, "classify": classify, "semantic": options}

    def seen():
        return [[text for _, batch, *_ in model_calls for text in batch] for model_calls in calls]

    result = curate_table([{"text": text} for text in texts], steps(0.8, 0.99))
    assert result.with_steps(steps(0.8, 0.2)).counts.kept < result.counts.kept == 20
    assert seen() == [texts[:20]] * 2
    assert set(result.with_steps(steps(1, 0.9)).removed["step"].to_pylist()) >= {"semantic"}
    assert all(len(set(some)) == len(some) > 20 for some in seen())


def test_a_function_runs_again_for_each_result():
    texts, longest = ["a", "bb", "ccc"], [3]

    def short_enough(texts):
        return [len(text) <= longest[0] for text in texts]

    result = curate_table(texts, {"custom": short_enough})
    for function in short_enough, functools.partial(short_enough):
        for longest[0] in 1, 2:
            later = result.with_steps({"custom": function})
            assert later.kept == texts[: longest[0]]
            assert later.removed["reason"][0].as_py().endswith(".short_enough")


def test_an_interrupt_inside_the_state_database_spoils_no_later_result():
    def interrupt(*arguments):
        calls.append(1)
        if len(calls) % 40 == 0:
            raise KeyboardInterrupt

    result, calls = curate_table(mixed_texts(40)), []
    sa.event.listen(sa.Engine, "do_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            result.with_steps({"fuzzy": {"threshold": 0.5}})
    finally:
        sa.event.remove(sa.Engine, "do_execute", interrupt)
    steps = {"fuzzy": {"threshold": 0.5}}
    assert result.with_steps(steps).kept == curate_table(mixed_texts(40), steps).kept


def test_a_function_is_called_itself_and_its_errors_arrive(scratch):
    seen = []
    result = curate_table(["a", "b"], {"custom": lambda texts: [not seen.append(text) for text in texts]})
    assert seen == ["a", "b"]
    for error in ZeroDivisionError, MemoryError, KeyboardInterrupt:

        def fail(texts, error=error):
            raise error

        with pytest.raises(error):
            result.with_steps({"custom": fail})
    assert result.with_steps("exact").kept == ["a", "b"]


def test_ready_vectors():
    texts, vectors = ["a", "b", "c", "d"], np.array([[1, 0], [0, 1], [2, 0], [np.nan, 1]])
    result = curate_table(texts, {"semantic": vectors})
    assert result.groups == {0: [2]}
    assert "left 1 of the rows alone" in result.warnings[0]
    vectors[3] = 0, 1
    assert result.with_steps({"semantic": {"vectors": vectors}}).groups == {0: [2], 1: [3]}
    assert result.with_steps({"semantic": pd.Series(list(vectors))}).groups == {0: [2], 1: [3]}
    with pytest.raises(InputError, match="no vectors for the references"):
        curate_table(texts, {"semantic": vectors}, references=["e"])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("exact,fuzy", "did you mean 'fuzzy'"),
        (3, "not int"),
        ({"fuzzy": {"threshold": 2}}, r"^fuzzy\.threshold: .* \(got '2'\)"),
        ({"custom": {"function": len, "takes": "rows"}}, r"^custom\.takes"),
        ({"custom": lambda texts: True}, "<lambda> must return a bool for each text"),
        ({"semantic": np.ones((3, 2))}, "has 3 rows, but the table has 2"),
        ({"semantic": np.ones(2)}, r"the shape \(2,\)"),
        ({"semantic": [[1], [1, 2]]}, "must be an array of numbers"),
        ({"semantic": {"embeddings": np.ones((2, 2))}}, r"as semantic\.vectors"),
        ({"semantic": {"vectors": np.ones((2, 2)), "model": "a/b"}}, r"semantic\.model has no effect"),
        ("tokenize", "tokenize writes files"),
        ("decontaminate", r"steps=\{'decontaminate': \{'against': \.\.\.\}\}"),
        ({"decontaminate": {"against": pd.DataFrame({"text": ["a"]})}}, "but got a table"),
        ({"semantic": "a/b"}, "expected names with their values"),
        ({"custom": lambda texts: texts}, "use takes: records"),
        ({"where": {"condition": "score > 1"}}, "No record has it"),
    ],
)
def test_steps_that_cannot_be_used(steps, message, scratch):
    with pytest.raises(InputError, match=message):
        curate_table(["a", "b"], steps)
    assert not list(scratch.iterdir())


def test_warnings_name_the_arguments_of_the_call(caplog):
    sentence = "The boats had not gone out to sea that morning, and nobody knew why it was so. " * 3
    records = [{"text": f"{n} {sentence}", "the notes": f"{sentence[::-1]} {n}"} for n in range(9)]
    (warning,) = curate_table(records).warnings
    assert warning.endswith("use text_field=['text', 'the notes']")
    assert caplog.messages == [warning]
    assert not curate_table(records, text_field=["text", "the notes"]).warnings


def test_the_page_shows_the_weakest_duplicates_as_text():
    attack = "<script>alert(1)</script>\u202e\x1b"
    texts = [f"{article(n)} {attack}" for n in range(8)]
    texts += [f"{text} {article(-n, n + 1)} ann@mail.org" for n, text in enumerate(texts)]
    result = curate_table([{"text": text, attack: text[::-1]} for text in texts], "pii,fuzzy")
    result.with_steps({"fuzzy": {"threshold": 0.9}})
    page = result._repr_html_()
    assert "8 of 16 rows kept" in page
    assert html.escape("<script>") in page
    assert not any(text in page for text in ("<script", "\u202e", "\x1b", "ann@mail.org"))
    weakest = result.removed.sort_by("score")["row"].to_pylist()
    assert [page.find(f"Row {row}, removed") for row in weakest[5:]] == [-1] * 3
    places = [page.index(f"Row {row}, removed") for row in weakest[:5]]
    assert places == sorted(places)


def test_scratch_files_go_with_the_last_result(scratch):
    gc.disable()
    try:
        first = curate_table(pa.table({"text": mixed_texts(50)}), "pii,exact,fuzzy")
        first._repr_html_()
        second, kept = first.with_steps("exact"), first.kept
        del first
        if not (child := os.fork()):
            del second
            os._exit(0)
        os.waitpid(child, 0)
        assert second.with_steps("pii,exact,fuzzy").kept == kept
        del second
        assert not list(scratch.iterdir())
    finally:
        gc.enable()


def test_it_needs_no_orchestration_and_no_library_of_tables(scratch):
    program = f"""
import gc, sys

class Missing:
    def find_spec(self, name, *others):
        if name in ("pandas", "polars", "datasets"):
            raise ImportError(name)

sys.meta_path.insert(0, Missing())
from shardwise.flows import curate_table
assert "pyarrow" not in sys.modules
threshold = gc.get_threshold()
result = curate_table({mixed_texts(30)}, "clean,pii,exact,fuzzy")
result.with_steps("fuzzy")._repr_html_()
assert gc.get_threshold() == threshold
print(*(name for name in sys.modules if name.startswith(("prefect", "dask", "distributed", "torch"))))
"""
    environment = os.environ | {"TMPDIR": str(scratch)}
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert (ran.returncode, ran.stdout.strip(), ran.stderr) == (0, "", "")
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("argument", ["inputs", "references"])
def test_a_recipe_refuses_a_table(kind, argument):
    table = as_kind(kind, [{"text": "a"}])
    for given in table, [table], ["two\nlines"], pd.Series(["word " * 1000]):
        with pytest.raises(pydantic.ValidationError, match="curate_table"):
            Recipe(**{"inputs": "in", "output": "out", argument: given})


def test_curate_points_here_when_it_is_given_texts_or_a_function(tmp_path):
    assert Recipe(inputs=pd.Series(["a b.jsonl"]), output="out").inputs == ["a b.jsonl"]
    with pytest.raises(InputError, match=r"does not exist.* give them to curate_table"):
        curate(Recipe(inputs=["The boats were out.", "Were they?"], output=tmp_path / "out"))
    with pytest.raises(pydantic.ValidationError, match="Only curate_table takes a function"):
        Recipe(inputs="in", output="out", steps={"custom": {"function": len}})
