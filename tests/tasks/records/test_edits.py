"""Changed text reaches the output, and all around it stays as it was."""

import json
import random

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from inline import InlinePool, curate

from shardwise.infra.formats.json import codec as json_codec
from shardwise.infra.formats.tables import values as columns
from shardwise.tasks.records.edits import apply, dump_edits, load_edits, load_for_lines
from shardwise.tasks.records.record import Edits
from shardwise.tasks.records.texts import TextFields

MAIL = "ann@mail.org"


def masked(value):
    return json.loads(json.dumps(value).replace(MAIL, "<EMAIL>"))


def test_a_changed_line_keeps_its_other_bytes(tmp_path):
    line = '{ "n":18446744073709551621,  "f": 2.0, "e":"\\u00e9", "t\\u0065xt" : "to %s",'
    line += ' "x": NaN, "m": {"text": "%s"} }'
    untouched = '{"text":  "caf\\u00e9"}'
    (source := tmp_path / "in.jsonl").write_text(f"{untouched}\r\n\n{line % (MAIL, MAIL)}")
    curate(source, tmp_path / "out", steps="pii")
    assert corpora.data_bytes(tmp_path / "out").decode() == f"{untouched}\n{line % ('<EMAIL>', MAIL)}\n"


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_every_turn_is_edited(tmp_path, format):
    call = {"type": "function", "function": {"name": "send", "arguments": json.dumps({"to": f"Hi\n{MAIL}"})}}
    record = {
        "system": f"You serve {MAIL}",
        "messages": [
            {"role": "system", "content": f"Never name {MAIL}", "tool_calls": []},
            {"role": "user", "content": f"Write to {MAIL}.", "tool_calls": []},
            {"role": "assistant", "content": None, "tool_calls": [call]},
        ],
    }
    source = tmp_path / f"in.{format}"
    if format == "jsonl":
        corpora.write_jsonl(source, [record])
    else:
        pq.write_table(pa.Table.from_pylist([record]), source)
    manifest = curate(source, tmp_path / "out", steps="pii", output_format="jsonl")
    assert corpora.kept(tmp_path / "out") == [masked(record)]
    assert manifest.steps[0].tally == {"changed": 1, "e-mail addresses": 4}


def test_a_chat_in_a_cell_is_edited(tmp_path):
    (source := tmp_path / "in.csv").write_text(
        f"id,messages\n1,\"[{{'role': 'user', 'content': '{MAIL}'}}]\"\n"
    )
    curate(source, tmp_path / "out", steps="pii")
    assert json.loads(corpora.kept(tmp_path / "out")[0]["messages"]) == [
        {"role": "user", "content": "<EMAIL>"}
    ]


TURN = pa.struct([("content", pa.large_string()), ("n", pa.int8())])
TEXTS = [None, "plain", MAIL, "end"]
LISTS = [None, ["a", "b"], ["c", MAIL], ["d", None]]


@pytest.mark.parametrize(
    "array",
    [
        *(pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        pa.array(TEXTS, pa.dictionary(pa.int8(), pa.string())),
        *(pa.array(LISTS, make(pa.string())) for make in (pa.list_, pa.large_list, pa.list_view)),
        pa.array(LISTS, pa.list_(pa.string(), 2)),
        pa.array([None, [], [None, {"content": MAIL, "n": 1}], [{"content": None, "n": 2}]], pa.list_(TURN)),
        pa.array([None, {"k": "v"}, {"j": "w", "k": MAIL}, {}], pa.map_(pa.string(), pa.string())),
        pa.array([None, "1", json.dumps([{"content": MAIL}]), json.dumps(MAIL)], pa.json_()),
    ],
    ids=lambda array: str(array.type),
)
@pytest.mark.parametrize("first", [0, 1])
def test_a_column_keeps_its_type(array, first):
    batch = pa.record_batch({"at": pa.array(range(4), pa.timestamp("ns")), "text": array})[first:]
    fields = TextFields(("text",))
    edits = [fields.rewrite(row, lambda text: text.replace(MAIL, "<EMAIL>")) for row in columns.rows(batch)]
    spliced = apply(batch, {n: Edits(changes, {}, []) for n, changes in enumerate(edits) if changes})
    spliced.validate(full=True)
    assert spliced.schema == batch.schema
    assert columns.rows(spliced) == masked(columns.rows(batch)) != columns.rows(batch)


def test_text_in_a_binary_column_stays_binary(tmp_path):
    pq.write_table(pa.table({"text": [b"clean", MAIL.encode()]}), tmp_path / "in.parquet")
    curate(tmp_path / "in.parquet", tmp_path / "out", steps="pii")
    assert pq.read_table(tmp_path / "out/data")["text"].to_pylist() == [b"clean", b"<EMAIL>"]


def test_splicing_a_line_equals_editing_its_record():
    rng = random.Random(0)

    def string():
        return "".join(rng.choices('ab"\\{}[],: \né\ud800', k=rng.randrange(5)))

    def value(depth):
        kind = rng.randrange(4 if depth else 2)
        if kind < 2:
            return string() if kind else rng.choice([1, None, 2.5])
        items = [value(depth - 1) for _ in range(rng.randrange(4))]
        return items if kind == 2 else {string(): item for item in items}

    for _ in range(1000):
        record = {"before": value(3), "text": value(3), "after": value(2)}
        line = json.dumps(record, separators=rng.choice([(",", ":"), (" , ", " : ")])).encode() + b"\n"
        edits = TextFields(("text",)).rewrite(record, lambda text: text.replace("a", '"\n'))
        assert json.loads(apply(line, {0: load_edits(dump_edits(Edits(edits, {}, [])))})) == record


def test_duplicates_are_matched_on_the_changed_text_whatever_the_shards(tmp_path):
    texts = [f"{text} user{n}@mail.org" if n % 3 else text for n, text in enumerate(corpora.mixed_texts(150))]
    source = corpora.write_jsonl(tmp_path / "in.jsonl", [*texts, "café a@mail.org", "cafÃ© b@mail.org"])
    whole = curate(source, tmp_path / "whole", steps="clean,pii,exact")
    cut = curate(source, tmp_path / "cut", steps="clean,pii,exact", shard_size="9KB")
    assert corpora.result(tmp_path / "whole") == corpora.result(tmp_path / "cut")
    assert [step.tally for step in whole.steps] == [step.tally for step in cut.steps]
    assert corpora.removed(tmp_path / "cut")[-1]["twin_id"] == "r150"
    assert b"@" not in corpora.data_bytes(tmp_path / "cut")


def test_edits_are_cached_and_follow_the_options(tmp_path):
    source, out = corpora.write_jsonl(tmp_path / "in.jsonl", [f"{MAIL} at 93.184.216.34"]), tmp_path / "out"
    curate(source, out, steps="pii")
    curate(source, out, pool := InlinePool(), steps="pii,", output_format="jsonl.gz")
    assert not pool.ran("scan")
    curate(source, out, steps={"pii": {"kinds": ["ip"]}})
    assert corpora.kept(out)[0]["text"] == f"{MAIL} at <IP_ADDRESS>"


def test_setting_and_deleting_members_of_a_line_equals_doing_so_to_its_record():
    rng = random.Random(1)
    names = ["a", "é", '"', "},", "", "\ud800"]
    values = [1, None, "},", '\\"', [], {}, [{"a": [1, 2]}, "]"], {"a": {"é": ","}}]
    for _ in range(2000):
        record, new = (
            {name: rng.choice(values) for name in rng.sample(names, rng.randrange(5))} for _ in "ab"
        )
        deleted = [name for name in record if name not in new and rng.random() < 0.4]
        line = json.dumps(record, separators=rng.choice([(",", ":"), (" , ", " : ")])).encode() + b"\n"
        found = json.loads(apply(line, {0: load_edits(dump_edits(Edits({}, new, deleted)))}))
        assert list(found.items()) == [item for item in (record | new).items() if item[0] not in deleted]


def test_long_lines_are_edited_as_short_ones_are():
    rng, filler = random.Random(0), "x" * 5000
    names = ['"a"', '"b"', '"\\u0061"', '"c\\""', '"d"']
    values = ["1", "12", '"},\\""', '{"a": [1, "]"]}', "[]", "null", "NaN", '"\\ud800"', "1e999"]
    for _ in range(500):
        members = [(rng.choice(names), rng.choice(values)) for _ in range(rng.randrange(4))]
        members.insert(rng.randrange(len(members) + 1), ('"long"', '"FILLER"'))
        gap = rng.choice(["", " ", "\t "])
        line = gap + "{" + ",".join(f"{gap}{name}{gap}:{gap}{value}{gap}" for name, value in members) + "}"
        strings = {(name,): 'new "\ud800' for name in rng.sample(["a", "b", 'c"', "long"], 2)}
        for changes in (
            Edits(
                {},
                {rng.choice("abe"): rng.choice([5, float("nan"), 1e300, ["\udc00"]])},
                [rng.choice(["a", "d", "long"])],
            ),
            Edits(strings, {}, []),
        ):
            short, long = (
                apply(f"{text}\n".encode(), {0: changes}) for text in (line, line.replace("FILLER", filler))
            )
            assert apply(f"{line}\n".encode(), {0: load_for_lines(dump_edits(changes))}) == short
            assert long.decode() == short.decode().replace("FILLER", filler)


def test_the_quick_encoder_spells_every_character_as_the_usual_one():
    for text in "".join(map(chr, [*range(0x300), 0x2028, 0xFFFF, 0x1F600])), "a\ud800":
        assert json_codec.encode_text([text, 1]) == json_codec.encode([text, 1]).encode()
