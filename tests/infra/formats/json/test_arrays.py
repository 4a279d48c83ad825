import json
import random

import pytest
from staged import in_blocks, parsed, records, saved, staged

from shardwise.infra.errors import DamagedSource, InputError
from shardwise.infra.formats.json.arrays import record_lines
from shardwise.infra.formats.json.layout import JsonLayout
from shardwise.infra.formats.options import ReadOptions

A, B = {"text": "a"}, {"text": "b"}


def test_elements_keep_their_bytes(tmp_path):
    element = '{"n" : [18446744073709551621, 2.0, 1E3, NaN], "id":"00042", "text": "\\u00e9é\\ud800\u2028],"}'
    assert staged(saved(tmp_path / "a.json", f"[{element} ,\r\n{element}]")) == f"{element}\n".encode() * 2


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([A, B], indent=2).encode("utf-16"),
        json.dumps([A, B], indent="\t").replace("\n", "\r"),
        '[{"text": "a"},\n{"text": "b"},\n]',
        f"\ufeff{json.dumps([A])}\n\ufeff[]{json.dumps([B])}",
        json.dumps(A, indent=2) + "\n" + json.dumps(B, indent=2),
        json.dumps(A) + json.dumps(B),
        '["a", "b"]',
        json.dumps({"version": 1.5, "meta": {"rows": [{}]}, "data": [A, B], "tags": ["x"], "n": 2}),
        json.dumps({"examples": [A, B]}, indent=2),
    ],
)
def test_layouts(tmp_path, content):
    assert records(saved(tmp_path / "a.json", content)) == [A, B]


def test_one_chat_is_a_record_and_not_a_wrapper(tmp_path):
    chat = {"messages": [{"role": "user", "content": "a"}]}
    assert records(saved(tmp_path / "a.json", json.dumps(chat, indent=2))) == [chat]


@pytest.mark.parametrize("count", [1, 20_000])
def test_several_arrays_need_a_choice(tmp_path, count):
    path = saved(tmp_path / "a.json", json.dumps({"train": [A] * count, "test": [B]}, indent=1))
    with pytest.raises(InputError, match=r"train, test.*read\.records_key"):
        records(path)
    assert records(path, records_key="test") == [B]
    with pytest.raises(InputError, match="no array under the key 'dev'"):
        records(path, records_key="dev")


def test_a_bad_element_keeps_its_own_line(tmp_path):
    path = saved(tmp_path / "a.json", '[{"text": "a\nb"}, null, {"n": [1\n2]}, {"text": "c"}]')
    assert staged(path) == b'{"text": "a\\nb"}\nnull\n{"n": [1 2]}\n{"text": "c"}\n'


@pytest.mark.parametrize("content", [json.dumps([A, B]), json.dumps({"data": [A, B], "n": 2})])
def test_a_cut_anywhere_is_damage(tmp_path, content):
    for cut in range(11, len(content)):
        with pytest.raises(DamagedSource, match="cut short"):
            staged(saved(tmp_path / "a.json", content[:cut]))


@pytest.mark.parametrize(
    "content", ['[{"text": "a", {"text": "b"}]', '[{"text": "a"}}]', '[{"text": "a"}] x']
)
def test_unbalanced_brackets_are_damage(tmp_path, content):
    with pytest.raises(DamagedSource, match="record 1"):
        staged(saved(tmp_path / "a.json", content))


def value(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind == 0:
        return rng.choice([None, True, -1.5, 2**70])
    if kind == 1:
        return "".join(rng.choices('a "\\[]{},:\né', k=rng.randrange(6)))
    items = [value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else {str(item): item for item in items}


def test_any_blocks_give_the_elements_of_a_whole_parse():
    for seed in range(300):
        rng = random.Random(seed)
        elements = [value(rng) for _ in range(rng.randrange(6))]
        key = rng.choice([None, "data"])
        whole = {"before": value(rng), key: elements, "after": value(rng)} if key else elements
        text = json.dumps(whole, indent=rng.choice([None, 0, 2]), ensure_ascii=seed % 2)
        options = ReadOptions(records_key=key)
        lines = record_lines("a", in_blocks(text.encode(), rng), JsonLayout(True, key), options)
        assert parsed(b"".join(lines)) == [{"text": e} if isinstance(e, str) else e for e in elements]
