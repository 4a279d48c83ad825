import itertools
import json
import pickle
from pathlib import Path

import pyarrow as pa
import pytest

from shardwise.infra.errors import InputError
from shardwise.infra.formats import streams
from shardwise.infra.formats.rejection import Rejection
from shardwise.tasks.records.texts import TextFields, find_fields, record_id

DATA = Path(__file__).parents[4] / "shared" / "data"


def text_of(record, *wanted):
    return find_fields("source", [record], wanted).extract(record)


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def chat(*turns, **more):
    return {"messages": list(turns), **more}


def calling(**arguments):
    function = {"name": "weather", "arguments": arguments}
    return turn("assistant", None, tool_calls=[{"id": "c1", "type": "function", "function": function}])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("id text", "text"),
        ("TEXT url", "TEXT"),
        ("Content title", "Content"),
        ("content text question answer messages", "text"),
        ("prompt messages", "messages"),
        ("conversations tools system", "conversations"),
        ("output input instruction", "instruction + input + output"),
        ("prompt instruction input response target", "instruction + input + response"),
        ("prompt completion", "prompt + completion"),
        ("Question Answer", "Question + Answer"),
        ("input output", "input + output"),
        ("prompt chosen rejected", "prompt + chosen + rejected"),
    ],
)
def test_usual_names_are_found(names, expected):
    assert str(find_fields("source", [dict.fromkeys(names.split(), "words")], [])) == expected


def test_a_stray_or_numeric_field_is_no_rival():
    sample = [{"content": "a", "body": 1}] * 9 + [{"text": "b", "document": "c"}]
    assert find_fields("source", sample, []) == TextFields(("content",))


@pytest.mark.parametrize(
    ("record", "wanted", "message"),
    [
        ({"content": "a", "body": "b"}, [], "could be in content or in body"),
        ({"prompt": "a", "question": "b", "answer": "c"}, [], "prompt + answer or in question + answer"),
        (
            {"id": 1, "page": {"html": "a"}},
            [],
            "Fields found: id (a number), page (an object), page.html (text).",
        ),
        ({"text": None, "title": "a"}, [], "Fields found: text (null), title (text)."),
        ({"text": 5}, [], "Fields found: text (a number)."),
        ({"text": 5}, ["text"], "--text-field text holds no text"),
        ({"title": "a", "Body": "b"}, ["title", "body"], "did you mean 'Body'?"),
    ],
)
def test_no_choice_or_two_is_an_error_that_lists_the_fields(record, wanted, message):
    with pytest.raises(InputError, match=r"^/data/source\.jsonl: ") as raised:
        find_fields("/data/source.jsonl", [record] * 3, wanted)
    assert message in str(raised.value)
    assert "--text-field" in str(raised.value)


@pytest.mark.parametrize("text", ["", "words", "a\ud800"])
def test_a_plain_text_is_itself(text):
    found = text_of({"text": text, "system": "unrelated"})
    assert found.whole is found.body is text


@pytest.mark.parametrize(
    ("record", "state"),
    [
        ({"text": None}, "null"),
        ({"id": "\ud800"}, "missing"),
        ({"text": 1.5}, "a number"),
        ({"text": b"\xff"}, "binary"),
    ],
)
def test_a_record_without_text_is_rejected(record, state):
    rejection = TextFields(("text",)).extract(record)
    assert rejection.reason == f"no text: text is {state}"
    assert json.loads(rejection.excerpt.encode()).keys() == record.keys()


def test_text_stored_as_binary_is_text():
    assert text_of({"text": "é".encode()}).whole == "é"
    assert text_of(chat(turn(b"system", b"s"), turn(b"user", "é".encode()))) == text_of(
        chat(turn("system", "s"), turn("user", "é"))
    )


def test_a_table_saved_as_columns_is_not_taken_for_one_record():
    table = {"id": [1, 2], "text": ["a", "b"]}
    with pytest.raises(InputError, match="whole columns"):
        text_of(table)
    assert text_of(table, "text").body == text_of(table | {"id": 1}).body == "a\nb"


@pytest.mark.parametrize(
    ("record", "path"),
    [
        ({"a": {"b": "x"}}, "a.b"),
        ({"a.b": "x"}, "a.b"),
        ({"a.b": {"c.d": "x"}}, "a.b.c.d"),
        ({"a": [{"b": "x"}]}, "a.0.b"),
    ],
)
def test_dotted_paths(record, path):
    fields = find_fields("source", [record], [path])
    assert fields.extract(record).whole == record_id(record, path) == "x"
    assert record.keys() <= set(fields.columns)
    assert pickle.loads(pickle.dumps(fields)) == fields


@pytest.mark.parametrize(
    ("value", "expected"),
    [("007", "007"), (b"a1", "a1"), (0, "0"), (2.5, "2.5"), ("", ""), ("\ud800", "\\ud800"), (None, None)],
)
def test_ids_are_strings(value, expected):
    assert record_id({"id": value}, "id") == expected
    assert record_id({}, "id") is None


def test_several_fields_keep_their_bounds():
    pairs = [("a\nb", "c"), ("a", "b\nc"), ("a\nb\nc", ""), ("", "a\nb\nc")]
    texts = [text_of({"title": title, "story": story}, "title", "story") for title, story in pairs]
    assert len({text.whole for text in texts}) == 4
    assert {text.body for text in texts} == {"a\nb\nc"}


def test_instructions_compare_across_spellings_and_late_fields_count():
    fields = find_fields("source", [{"instruction": "add", "output": "3"}], [])
    plain = fields.extract({"instruction": "add", "output": "3"})
    assert plain == text_of({"instruction": "add", "input": "", "response": "3"})
    assert fields.extract({"instruction": "add", "input": "1 2", "output": 3}).body == "add\n1 2\n3"
    prompted = fields.extract({"instruction": "add", "output": "3", "system": "Be brief."})
    assert prompted.body == plain.body
    assert prompted.whole != plain.whole
    assert isinstance(fields.extract({"instruction": None, "output": 3}), Rejection)


def test_a_shared_system_prompt_is_left_out_of_the_body():
    prompt = "rule " * 1500
    chats = [
        chat(turn("system", prompt), turn("user", f"q{n % 200}"), turn("assistant", "a")) for n in range(205)
    ]
    texts = [text_of(record) for record in chats]
    assert len({text.whole for text in texts}) == 200
    assert [text.body for text in texts] == [f"q{n % 200}\na" for n in range(205)]


def test_roles_bounds_prompts_tools_and_media_tell_chats_apart():
    hello = turn("user", "a\nb")
    image = {"type": "image_url", "image_url": {"url": "cat.png"}}
    texts = [
        text_of(record)
        for record in (
            chat(hello),
            chat(turn("assistant", "a\nb")),
            chat(turn("user", "a"), turn("user", "b")),
            chat(turn("system", "x"), hello),
            chat(turn("developer", "y"), hello),
            chat(hello, system="y"),
            chat(hello, tools=[{"name": "f"}]),
            chat(hello, tools='[{"name": "g"}]'),
            chat(turn("user", [{"type": "text", "text": "a\nb"}, image])),
            {"text": "a\nb"},
        )
    ]
    assert len({text.whole for text in texts}) == len(texts)
    assert {text.body for text in texts} == {"a\nb"}


def test_tool_calls_are_part_of_the_body():
    assert text_of(chat(calling(url="a.org", days=3), turn("tool", "rain"))).body == "3\na.org\nweather\nrain"
    turns = [{"from": "function_call", "value": '{"name": "f"}'}, {"from": "observation", "value": "rain"}]
    assert text_of({"conversations": turns, "tools": "[...]"}).body == "f\nrain"


def test_one_chat_is_the_same_however_it_is_stored():
    turns = [turn("system", "s"), turn("user", "q"), turn("assistant", "a")]
    forms = [
        chat(*turns[1:], system="s", tools="[]"),
        chat(*(turn(t["role"], [{"type": "text", "text": t["content"]}]) for t in turns)),
        {"conversations": [{"from": "human", "value": "q"}, {"value": "a", "from": "gpt"}], "system": "s"},
        {"messages": json.dumps(turns)},
        {"messages": repr(turns)},
    ]
    assert [text_of(form) for form in forms] == [text_of(chat(*turns))] * len(forms)


def test_null_padding_from_parquet_changes_nothing():
    records = [
        chat(turn("user", "q"), calling(city="Oslo", n=1), tools=None),
        chat(calling(n=0.5), tools=[{"a": 1}]),
    ]
    padded = pa.Table.from_pylist(records).to_pylist()
    assert padded != records
    assert list(map(text_of, padded)) == list(map(text_of, records))


@pytest.mark.parametrize(
    "turns", [["q", "a"], [{"speaker": "A", "says": "q"}, {"speaker": "B", "says": "a"}]]
)
def test_a_named_chat_column_of_any_shape_is_read(turns):
    assert text_of({"log": turns, "system": "s"}, "log").body == "q\na"


@pytest.mark.skipif(not DATA.exists(), reason="needs the shared data")
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("chat/dpo*", "conversations + chosen + rejected"),
        ("chat/reason*", "messages"),
        ("chat/fastchat*", "conversations"),
        ("chat/glaive*", "conversations"),
        ("chat/gpteacher*", "instruction + input + response"),
        ("chat/selfinstruct*", "instruction + input + response"),
        ("chat/sgd*", "messages"),
        ("pairs/*", "text"),
        ("eval/arc*", "query + choices + gold"),
        ("eval/humaneval*", "prompt + canonical_solution + test"),
        ("eval/gsm8k*", "text"),
        ("eval/lsat*", "messages"),
    ],
)
def test_real_data_needs_no_flags(pattern, expected):
    paths = list(DATA.glob(pattern))
    assert paths
    for path in paths:
        with streams.as_file(streams.read_blocks(str(path), ["zstd"])) as file:
            lines = ".jsonl" in path.suffixes
            sample = (
                [json.loads(line) for line in itertools.islice(file, 100)] if lines else json.load(file)[:100]
            )
        fields = find_fields(str(path), sample, [])
        assert str(fields) == expected
        assert fields.unread == (("target",) if "selfinstruct" in pattern else ())
        assert all(fields.extract(record).body for record in sample)
