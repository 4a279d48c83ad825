import io
import json
import random

import pytest

from shardwise.infra.storage.json_stream import read_object


def value(rng, depth=0):
    plain = [None, True, -12345.5e-20, 10**20, "", 'é "]}, \\', "\U0001f600"]
    kind = rng.choice(["plain", "list", "object"] if depth < 3 else ["plain"])
    if kind == "plain":
        return rng.choice(plain)
    members = [value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return members if kind == "list" else dict(zip("abc", members, strict=False))


def blocks(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_the_json_module_wherever_blocks_end_and_on_damage(seed):
    rng = random.Random(seed)
    content = {"a": [value(rng) for _ in range(rng.randrange(4))], "b": value(rng), "c": 1234}
    whole = json.dumps(content, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5).encode()
    places = [rng.randrange(len(whole)) for _ in range(30)]
    damaged = [whole[:n] + rng.choice([b"", b",", b"]", b"1"]) + whole[n + 1 :] for n in places]
    for data in [whole, whole + b"x", b"[1]", b"", *damaged, *(whole[:n] for n in places)]:
        arguments = blocks(data, rng.choice([1, 7, 1000])), {"a": list, "b": list}
        try:
            expected = json.loads(data)
        except ValueError:
            with pytest.raises(ValueError):  # noqa: PT011
                read_object(*arguments)
        else:
            assert read_object(*arguments) == expected


def test_items_are_handed_over_before_the_rest_is_read():
    file = io.BytesIO(json.dumps({"a": list(range(10_000)), "b": 1}).encode())
    found = read_object(iter(lambda: file.read(100), b""), {"a": lambda items: (next(items), file.tell())})
    assert found == {"a": (0, 100), "b": 1}
