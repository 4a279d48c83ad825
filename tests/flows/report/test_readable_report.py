"""The report, and `why`, as someone reads them who did not write the recipe."""

import datetime
import json
import re

import corpora
import pytest
from corpora import article
from inline import InlinePool, curate
from reports import Report, Warnings

from shardwise.flows import Recipe, ShardwiseError
from shardwise.flows.cli.why import show_why
from shardwise.flows.report.reasons import explain
from shardwise.infra.attempts import Death
from shardwise.tasks.report.comparing import differences

MAIL = "jane.roe@mail.org"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def reported(out, records, **settings):
    curate(corpora.write_jsonl(out.parent / "in.jsonl", records), out, observer=Warnings(), **settings)
    return Report(out)


def why(out, id, capsys):
    show_why(str(out), id)
    return " ".join(capsys.readouterr().out.split())


def section(report, start, end):
    """The texts of the records between two headings."""
    html = report.source[report.source.index(start) : report.source.index(end)]
    return re.findall("<pre>(.*?)</pre>", html, re.DOTALL)


def chat(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def test_it_has_its_outputs_name_and_the_date(tmp_path):
    days = {datetime.datetime.now(datetime.UTC).date().isoformat()}
    report = reported(tmp_path / "<b>news", ["one"])
    days.add(datetime.datetime.now(datetime.UTC).date().isoformat())
    assert report.within("title")[0] == "<b>news: Shardwise report"
    assert report.within("bdi")[0] == "<b>news"
    assert report.within("time")[0][:10] in days


@pytest.mark.parametrize(
    ("steps", "reason", "words"),
    [
        ({"quality": {}}, "gopher_quality.min_words", "words below 50"),
        ({"quality": {}}, "gopher_quality.max_words", "words above 100,000"),
        ({"quality": {"fineweb": {"max_newlines": 0.25}}}, "fineweb.max_newlines", "newlines above 0.25"),
        ({"quality": {}}, "c4.curly_bracket", "curly bracket"),
        (
            {"quality": {}},
            "gopher_quality.min_tokens_with_letters",
            "tokens with letters below its limit (0.8 in English, and 0.65 in other languages)",
        ),
        (
            {"quality": {"languages": {"de": {"min_words": 9}}}},
            "gopher_quality.min_words",
            "words below 50, or the limit in quality.languages",
        ),
        ({"language": {}}, "min_confidence", "confidence below 0.65"),
        ({"language": {"keep": "de,fr"}}, "unwanted language", "unwanted language (keep: de, fr)"),
        ({"language": {}}, "no letters", "no letters"),
        ({"where": {"condition": "n > 1"}}, "condition not met", "condition not met (condition: n > 1)"),
        ({"classify": {"model": "a.bin", "min_score": 2.5}}, "min_score", "score below 2.5"),
        ({"fuzzy": {}}, "near duplicate", "near duplicate, at a similarity of 0.8 or more"),
        ({"semantic": {}}, "similar meaning", "similar meaning, at a similarity of 0.95 or more"),
        ({"custom": {"function": "a.b:c"}}, "refused by a.b:c", "refused by a.b:c"),
    ],
)
def test_a_reason_has_its_limit_beside_it(steps, reason, words):
    (step,) = Recipe(inputs="in", output="out", steps=steps).steps.chosen()
    assert explain(step, reason).words == words


def test_a_reason_names_the_option_that_changes_it(out):
    report = reported(out, ["x", "long enough"], steps={"quality": {"rules": [], "min_characters": 5}})
    assert "1 quality: characters below 5" in report.text
    assert "quality.min_characters: Not counting white space" in report.text


def test_chats_show_their_roles_and_their_answers(out, capsys):
    record = chat(("system", "Be brief."), ("user", article(1, 500)), ("assistant", "Yes."))
    report = reported(out, [record, record], steps="exact")
    for text in section(report, "Examples for each reason", "The most copied"):
        assert re.fullmatch(r"system: Be brief\.\nuser: .{100,200}…\nassistant: Yes\.", text)
    shown = why(out, "in.jsonl:2", capsys)
    assert [shown.count(role) for role in ("system:", "user:", "assistant: Yes.")] == [2, 2, 2]


def test_calls_and_rejected_answers_are_told_apart_and_masked(out):
    call = {"function": {"name": "send", "arguments": json.dumps({"to": MAIL})}}
    turns = [{"role": "user", "content": "Write."}, {"role": "assistant", "tool_calls": [call]}]
    calls = {"messages": [{"role": "system", "content": f"You are {MAIL}"}, *turns]}
    pair = {"prompt": "Is it?", "chosen": "It is.", "rejected": "No."}
    for name, record in ("calls", calls), ("pairs", pair):
        corpora.write_jsonl(out.parent / f"in/{name}.jsonl", [record, record])
    curate(out.parent / "in", out, observer=Warnings(), steps="pii,exact")
    assert {
        "system: You are <EMAIL>\nuser: Write.\nassistant calls: send(<EMAIL>)",
        "user: Is it?\nassistant: It is.\nrejected assistant: No.",
    } <= {text.replace("to, ", "") for text in Report(out).within("pre")}
    assert "jane" not in Report(out).source


def test_a_duplicates_example_stands_beside_its_twin(out):
    report = reported(out, ["same", "same", f"First {article(1)}", f"Second {article(1)}"])
    examples = report.text[report.text.index("Examples for each reason") : report.text.index("most copied")]
    assert re.search(r"twin r0 \(in.jsonl:1\)same\s+removed r1 \(in.jsonl:2\)same", examples)
    assert re.search(r"twin r2 \S+First .*removed, similarity \d\.\d{3} r3 \S+Second", examples, re.DOTALL)


@pytest.mark.parametrize("output_format", ["jsonl", "parquet"])
def test_edits_are_shown_by_step_even_if_nothing_is_removed(out, capsys, output_format):
    texts = ["A cafÃ© by the sea.", f"Write to {MAIL} today.", "Left alone."]
    report = reported(out, texts, steps="clean,pii", output_format=output_format)
    assert "1 clean: changed and kept" in report.text
    assert "1 pii: changed and kept" in report.text
    assert (report.within("del"), report.within("ins")) == (["cafÃ©", "•••"], ["café", "<EMAIL>"])
    cleaned, masked, untouched = (why(out, f"r{n}", capsys) for n in range(3))
    assert "A «cafÃ© »by the sea. A «café »by the sea." in cleaned
    assert "Write to «••• »today. Write to «<EMAIL> »today." in masked
    assert untouched.endswith("Left alone.")
    assert "jane" not in report.source + masked


def test_dropped_lines_are_shown_masked(out, capsys):
    lines = [f"{article(n, 12)}." for n in range(6)]
    text = "\n".join([*lines[:3], f"Enable javascript or ask {MAIL}", *lines[3:]])
    report = reported(out, [text], steps={"quality": {"rules": ["c4"]}, "pii": {}})
    assert report.within("del") == ["Enable javascript or ask <EMAIL>↵"]
    assert "«Enable javascript or ask <EMAIL>↵»" in why(out, "r0", capsys)


@pytest.mark.parametrize("secret", [MAIL, MAIL.replace("@", "\0@"), f"{MAIL} cafÃ©", "93.184.216.34"])
def test_no_edit_shows_what_was_masked(out, capsys, secret):
    texts = [secret, f"{article(1)} {secret} {article(2)}", chat(("user", secret), ("assistant", "Noted."))]
    for n, text in enumerate(texts):
        corpora.write_jsonl(out.parent / f"in/{n}.jsonl", [text])
    curate(out.parent / "in", out, steps="clean,pii")
    for shown in [Report(out).text, *(why(out, f"{n}.jsonl:1", capsys) for n in range(3))]:
        assert re.search("•••.*<(EMAIL|IP)", shown.partition("may ")[2], re.DOTALL)
        assert not re.search(r"jane|roe\b|mail\.org|184|216\.34", shown.replace(str(out.parent), ""))


def test_a_masked_address_is_hidden_as_a_whole(out):
    report = reported(out, [f"Write to {MAIL}."], steps="pii")
    assert report.within("del") == ["•••"]


def test_what_a_function_replaced_is_hidden_since_it_may_be_masking(out, capsys, monkeypatch):
    (out.parent / "own_masks.py").write_text(
        "def mask(records):\n    return [r | {'text': r['text'].replace('Jane', 'NAME')} for r in records]\n"
    )
    monkeypatch.syspath_prepend(out.parent)
    steps = {"custom": {"function": "own_masks:mask", "takes": "records"}}
    report = reported(out, ["Ask Jane now."], steps=steps)
    assert (report.within("del"), report.within("ins")) == (["•••"], ["NAME"])
    shown = why(out, "r0", capsys)
    assert "Ask «NAME »now." in shown
    assert "Jane" not in report.source + shown


def test_why_says_when_the_source_of_an_edited_record_is_gone(out, capsys):
    reported(out, ["A cafÃ©."], steps="clean")
    (out.parent / "in.jsonl").unlink()
    assert "A café. Any edits are not shown: its source has changed or gone" in why(out, "r0", capsys)


def test_the_edits_of_many_nights_equal_those_of_a_fresh_run(tmp_path):
    for night in range(3):
        texts = [f"cafÃ© {night} {n} {MAIL * (n % 2)}" for n in range(6)] + [f"{night} {MAIL}"] * 2
        corpora.write_jsonl(tmp_path / f"in/{night}.jsonl", texts, f"n{night}-")
        curate(tmp_path / "in", tmp_path / "out", steps="clean,pii,exact")
    curate(tmp_path / "in", tmp_path / "fresh", steps="clean,pii,exact")
    nightly, fresh = (section(Report(tmp_path / o), "of edits", "<h2>Stages") for o in ("out", "fresh"))
    assert nightly == fresh
    assert len(fresh) == 12
    assert "12 pii: changed and kept" in Report(tmp_path / "out").text


def test_each_side_of_a_difference_keeps_its_own_line_breaks(out):
    words = article(1).split()
    flat, broken = " ".join([*words, "one"]), " ".join(words[:-3]) + "\n" + "\n".join([*words[-3:], "two"])
    report = reported(out, [flat, broken], steps="fuzzy")
    twin, removed = section(report, "The weakest", "Examples for each reason")
    assert twin.endswith(" ".join([*words[-4:], "<del>one</del>"]))
    assert removed.endswith("\n".join([*words[-4:], "<ins>two</ins>"]))


def test_texts_that_differ_only_in_their_wrapping_lose_the_same_words():
    text = article(1, 300)
    for left, right in differences(text, text.replace(" ", "\n   ")):
        assert left.split() == right.split()


def test_it_shows_nothing_of_an_earlier_run_that_failed(out):
    source = corpora.write_jsonl(out.parent / "in.jsonl", [article(1), article(1)])
    outcomes = [ShardwiseError("no luck"), Death("crash", "crashed")]
    pool = InlinePool(lambda attempt: attempt.name.startswith("fuzzy") and outcomes.pop())
    with pytest.raises(ShardwiseError, match="no luck"):
        curate(source, out, pool)
    curate(source, out, steps="exact")
    stages = Report(out).text.partition("Stages")[2]
    assert "write" in stages
    assert not re.search("fuzzy|left|deaths", stages)
