import itertools
import json
import random

import pytest

from shardwise.tasks.card import census, columns
from shardwise.tasks.card.columns import MISREAD_FRACTIONS, SPELLS_JSON, Columns

SCALARS = [None, True, 1, 2**63, 0.3, 0.5, "a", "7", "2024-01-31"]


def any_object(rng, depth=0):
    return {key: any_value(rng, depth + 1) for key in rng.sample("abc", rng.randrange(3))}


def any_value(rng, depth):
    if depth > 2 or (roll := rng.random()) < 0.5:
        return rng.choice(SCALARS)
    return (
        any_object(rng, depth)
        if roll < 0.75
        else [any_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    )


def of(*batches):
    found = Columns()
    for batch in batches:
        found.add(batch)
    return found


def test_columns_do_not_depend_on_the_batches():
    for rng in map(random.Random, range(500)):
        records = [any_object(rng) for _ in range(rng.randrange(5))]
        apart = of(*([record] for record in records))
        assert of(records) == apart
        assert census.Census.load(census.Census(apart).dump()).columns == apart


def test_too_many_columns_are_not_held():
    records = [{f"c{n}": n} for n in range(columns.MOST_COLUMNS + 1)]
    assert of(records) == of(records[:5], records[5:], records[:1]) == Columns(overflowed=True)


def test_every_string_that_datasets_would_parse_is_noticed():
    parse = pytest.importorskip("datasets.utils.json").ujson_loads
    short = ("".join(text) for n in range(5) for text in itertools.product('-+.e07 "[]{},', repeat=n))
    for text in (*short, "true", " null", "NaN", "-Infinity", '{"a":1,}'):
        try:
            parse(text)
        except ValueError:
            continue
        assert of([{"x": text}]).traits["x"] & SPELLS_JSON, text


def test_the_fractions_that_datasets_changes_are_noticed():
    parser = pytest.importorskip("datasets.utils.json")
    for number in (n / scale for scale in (10, 100, 10_000) for n in range(-300, 3000, 7)):
        read = parser.ujson_loads(parser.ujson_dumps(parser.ujson_loads(json.dumps(number))))
        assert bool(of([{"x": number}]).traits["x"] & MISREAD_FRACTIONS) == (read != number)


def test_too_many_languages_are_summed_alike_in_any_order(monkeypatch):
    monkeypatch.setattr(census, "_MOST_LANGUAGES", 2)
    for rng in map(random.Random, range(50)):
        languages = {}
        for name in rng.sample("abcdefaab", 9):
            census.add_languages(languages, {name: [1, 2, 0]})
        assert languages == {"a": [3, 6, 0], "b": [2, 4, 0], census.OTHER: [4, 8, 0]}
