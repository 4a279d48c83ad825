import json
import random

import numpy as np
import pytest

from shardwise.tasks.kernels.text.lifting import lift

CHARACTERS = 'abc xyz  {}[]:,"\\/\n\t\x00\x1f\x7f\x80é\u07ff\u0800漢\ud7ff\ue000\uffff\U00010000😀\U0010ffff'


def lifted(lines):
    bounds = np.cumsum([0, *map(len, lines)])
    if (found := lift(b"text", b"".join(lines), bounds[:-1], bounds[1:])) is None:
        return None
    return [
        (
            found.data[found.offsets[n] : found.offsets[n + 1]].tobytes().decode(),
            found.characters[n],
            found.rests[found.rest_offsets[n] : found.rest_offsets[n + 1]].tobytes(),
        )
        for n in range(len(lines))
    ]


def random_line(rng):
    def text():
        alphabet = rng.choice([CHARACTERS, "plain words " * rng.choice([5, 500]) + CHARACTERS])
        return "".join(rng.choices(alphabet, k=rng.choice([0, 1, 7, 63, 64, 65, 200])))

    fields = [("text", text()), ("meta", {"text": text(), "é": [text()]}), ("tex", "text"), ("texts", text())]
    record = dict(rng.sample(fields, len(fields)))
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    return json.dumps(record, ensure_ascii=rng.random() < 0.5, separators=separators).encode()


@pytest.mark.parametrize("seed", range(5))
def test_the_string_and_the_rest_are_what_a_parser_finds(seed):
    rng = random.Random(seed)
    lines = [random_line(rng) for _ in range(300)]
    for line, (text, characters, rest) in zip(lines, lifted(lines), strict=True):
        record = json.loads(line)
        assert (text, characters, json.loads(rest)) == (record["text"], len(text), record | {"text": ""})


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_line_never_passes_for_a_sound_one(seed):
    rng, passed = random.Random(seed), 0
    for _ in range(3000):
        line = bytearray(random_line(rng))
        at = rng.randrange(len(line))
        line[at : at + rng.choice([0, 1, 1, 3])] = bytes(rng.choices(range(256), k=rng.randrange(2)))
        if not (found := lifted([bytes(line)])):
            continue
        ((text, _, rest),) = found
        try:
            record = json.loads(rest.decode())
        except ValueError:
            continue
        assert json.loads(line.decode()) == record | {"text": text}
        passed += 1
    assert passed > 100


@pytest.mark.parametrize(
    "line",
    [
        b'{"text": null}',
        b'{"meta": {"text": "inner"}}',
        b'{"text": "first", "text": "last"}',
        b'{"text": "first", "t\\u0065xt": "last"}',
        b'{"text": "lone \\ud83d"}',
        b'{"text": "lone \\ude00\\ud83d"}',
        b'{"text": "raw \xed\xa0\xbd"}',
        b'{"text": "overlong \xe0\x80\xaf"}',
        b'{"text": "beyond \xf4\x90\x80\x80"}',
        b'{"text": "a raw\ttab"}',
        b'{"text": "\\x41 \\u00g1"}',
        b'{"text": "unclosed\\',
    ],
)
def test_what_is_unusual_is_left_to_the_parser(line):
    assert lifted([b'{"text": "fine"}', line]) is None
