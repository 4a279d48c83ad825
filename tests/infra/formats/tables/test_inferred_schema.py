import itertools
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwise.infra.formats.tables.inferred_schema import InferredSchema
from shardwise.infra.formats.tables.values import is_json

PARSED, TEXT = "Arrow's JSON type", "JSON in a marked string"


def shape_of(records):
    shape = InferredSchema()
    shape.add(records)
    return shape


def merged(shapes):
    total = InferredSchema()
    for shape in shapes:
        total.merge(InferredSchema.load(shape.dump()))
        total = InferredSchema.load(total.dump())
    return total


def kind(field):
    return (TEXT if field.type == pa.string() else PARSED) if is_json(field) else field.type


@pytest.fixture
def of_table(tmp_path):
    def make(table):
        pq.write_table(table, tmp_path / "table.parquet")
        return InferredSchema.of_table(str(tmp_path / "table.parquet"))

    return make


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None], pa.null()),
        ([None, [], ["a", None]], pa.list_(pa.string())),
        (["00042", "2019-04-07"], pa.string()),
        ([-1, 2**60 + 1], pa.int64()),
        ([1, 2**64 - 1], pa.uint64()),
        ([1, 0.3], pa.float64()),
        ([{"a": 1, "b": None}, None, {"b": True, "a": 2}], pa.struct({"a": pa.int64(), "b": pa.bool_()})),
        ([1, "1"], PARSED),
        ([1, True], PARSED),
        ([{}], PARSED),
        ([[{"a": 1}], [{"a": 1, "b": 2}]], PARSED),
        ([-1, 2**64 - 1], PARSED),
        ([2**60 + 1, 0.5], TEXT),
        ([2**64 + 5], TEXT),
        (["a", "\ud800"], TEXT),
        ([{"\ud800": 1}], TEXT),
        ([{"a": 0.3}, {"b": 1}], TEXT),
    ],
)
def test_a_column_gets_the_type_that_holds_it_exactly_in_any_order(values, expected):
    assert kind(shape_of({"v": value} for value in values).schema()[0]) == expected
    for order in itertools.permutations(values):
        found = kind(merged(shape_of([{"v": value}]) for value in order).schema()[0])
        assert found == expected or set(found) == set(expected)  # a struct's fields come in the order met


def random_value(rng, depth=0):
    scalars = [None, None, 1, 1, 1, 1, -5, 2**60, 2**63, 0.5, "a"]
    roll = rng.random() + depth / 4
    if roll < 0.3:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if roll < 0.6:
        return {key: random_value(rng, depth + 1) for key in rng.choice(["ab", "ab", "ba", "a"])}
    return rng.choice(scalars)


@pytest.mark.parametrize("seed", range(40))
def test_the_schema_does_not_depend_on_the_cutting(seed):
    rng = random.Random(seed)
    keys = [f"k{n}" for n in range(rng.choice([20, 20, 1100]))]
    records = [
        {"text": "x", **{key: random_value(rng) for key in rng.sample(keys, rng.randrange(len(keys) // 2))}}
        for _ in range(12)
    ]
    cuts = [0, *sorted(rng.choices(range(13), k=3)), 12]
    pieces = merged(shape_of(records[start:stop]) for start, stop in itertools.pairwise(cuts))
    assert pieces.schema().equals(shape_of(records).schema(), check_metadata=True)


def test_too_many_distinct_keys_leave_the_inferred_schema_small():
    shape = shape_of({"text": "x", f"k{n}": n, "counts": {f"w{n}": n}} for n in range(3000))
    assert len(shape.dump()) < 300
    assert shape.schema().names == ["text", "counts", "other_fields"]


def test_tables_that_agree_keep_their_schema_and_common_metadata(of_table):
    schema = pa.schema([pa.field("n", pa.int8(), nullable=False), ("t", pa.large_string())])
    shapes = [of_table(schema.with_metadata({"a": "1", "b": b}).empty_table()) for b in "xy"]
    found = merged([InferredSchema(), *shapes, shape_of([])]).schema()
    assert found.equals(schema.with_metadata({"a": "1"}), check_metadata=True)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.int8(), pa.int32(), pa.int64()),
        (pa.null(), pa.float32(), pa.float32()),
        (pa.string(), pa.large_string(), pa.string()),
        (pa.timestamp("ms"), pa.timestamp("us"), pa.timestamp("us")),
        (pa.decimal128(5, 2), pa.decimal128(5, 4), pa.decimal128(7, 4)),
        (pa.int64(), pa.string(), PARSED),
        (pa.int64(), pa.float64(), TEXT),
        (pa.timestamp("ms"), pa.timestamp("ms", "UTC"), TEXT),
    ],
)
def test_tables_that_differ_get_a_type_that_holds_both(of_table, first, second, expected):
    shapes = [of_table(pa.schema({"v": given}).empty_table()) for given in (first, second)]
    assert kind(merged(shapes).schema()[0]) == expected
