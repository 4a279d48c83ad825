import itertools
import operator
import pickle
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from threading import Barrier

import pytest

from shardwise.tasks.steps.where.condition import INCOMPARABLE, MISSING, Condition
from shardwise.tasks.steps.where.syntax import MAX_DEPTH, MAX_LENGTH

YES, NO = (True, {}), (False, {})
NULL, MISMATCH = (False, {MISSING: 1}), (False, {INCOMPARABLE: 1})


def outcome(text, record):
    tally = Counter()
    return Condition(text).holds(record, tally), dict(tally)


@pytest.mark.parametrize(
    "text",
    [
        "score >= 3 and meta.lang == 'de'",
        "  score >= 3  # good enough\nand meta.lang != 'en'\n",
        "meta.lang in ['de', 'en'] and meta.lang not in ('fr',) and score in {-1, 4.0} and score not in []",
        "'Welt' in text and 'welt' not in text and 'b' in tags and 'lang' in meta and 'gone' not in meta",
        "1 < score <= 4 != 5 and not 1 < score < 3",
        "(score + 2) * 3 / 4 - 0.5 == 4 and -score // 3 == -2 and -score % 3 == 2 and score % -3 == -2",
        "tags[0] == 'a' and meta['some key'] == 1 and field('a b').c == 2 and field('from') == 'me'",
        "len(tags) == 2 and len(meta) == 3 and len(text.strip()) == 10 and abs(1 - score) == 3",
        "text.strip().lower().startswith('hallo') and text.upper().endswith(('X', 'WELT '))",
        "ok and ok == true and ok != False and gone == null and None == meta.gone and score != None",
        "'é' != text and score < 4.5 and score < 1_000.5",
    ],
)
def test_the_language(text):
    meta = {"lang": "de", "some key": 1, "gone": None}
    record = {"score": 4, "meta": meta, "text": " Hallo Welt ", "tags": ["a", "b"], "ok": True}
    record |= {"a b": {"c": 2}, "from": "me"}
    assert outcome(text, record) == YES
    assert outcome(f"not ({text})", record) == NO


@pytest.mark.parametrize("name", ["items", "values", "keys", "get", "len", "_id", "field", "lower", "format"])
def test_names_that_python_knows_are_fields(name):
    text = f"{name} == 1 and meta.{name}.{name} == 2"
    assert outcome(text, {name: 1, "meta": {name: {name: 2}}}) == YES
    assert outcome(text, {"meta": {name: {}}}) == NULL


def test_fields_are_listed_once_as_dotted_paths():
    condition = Condition("len(a.b[0]['c d']) > n and field('from').x.lower() == 'y' or n is null or true")
    assert condition.fields == ("a.b.0.c d", "n", "from.x")


@pytest.mark.parametrize("record", [{}, {"x": None}, {"x": float("nan")}, {"x": Decimal("NaN")}])
def test_a_null_meets_only_a_test_for_null(record):
    tests = ["x", "x != 'de'", "x > 3", "x in ['de']", "x in []", "'a' in x", "x == x", "x.y[0] == 1"]
    for text in [*tests, "len(x) == 0", "x + 1 > 0", "x.lower().startswith('a')"]:
        assert outcome(text, record) == outcome(f"not {text}", record) == NULL, text
    assert outcome("x not in ['de']", record) == NULL
    assert outcome("x is None and x == None", record) == YES
    assert outcome("x is not None", record) == NO


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("x > 9", "10", YES),
        ("x > '9'", "10", YES),
        ("x == -1500", " -1.5e3 ", YES),
        ("x in [1, 2]", "2.0", YES),
        ("x in ['7']", 7, YES),
        ("x == '7'", "007", NO),
        ("x == 9007199254740993", "9007199254740992", NO),
        ("x % 10 == 7", 2**127 - 1, YES),
        ("x", "TRUE", YES),
        ("not x", "False", YES),
        ("x == true", "true", YES),
        ("x != 3", "", NULL),
        ("x != 3", "NaN", NULL),
        ("not x", "", NULL),
        ("x == '' and x is not None", "", YES),
        ("x == 0.1", Decimal("0.10"), YES),
        ("x == 0.1", Decimal("0.10000000000000000001"), NO),
        ("x == 12345678901234567.89", Decimal("12345678901234567.89"), YES),
        ("x + 0.2 == 0.3", 0.1, YES),
        ("x > 1e300", float("inf"), YES),
        ("x == 'é' and len(x) == 1", "é".encode(), YES),
        ("'a' in x", [b"a"], YES),
        ("x is not None", b"\xff", YES),
        ("x < 'b'", "a", YES),
        ("'2024' <= x < '2024-04' and x > '2024-03-01'", "2024-03-01T10:00:00.000Z", YES),
        ("x < '2024-03-01 12:00'", "2024-03-01T10:00:00Z", YES),
        ("x <= '2024-03-01T10:00:00Z'", "2024-03-01T12:00:00+02:00", YES),
        ("x < '2024-03-01'", "", NULL),
        ("x in [1, 'n/a']", "n/a", YES),
        ("'a' not in x", ["b", None], NULL),
        ("x != 0 and 1 / x > 1", 0, NO),
        ("x > 1 or x == 'n/a'", "n/a", (True, {INCOMPARABLE: 1})),
        ("x > 1 or x < 1 or y > 1", "n/a", MISMATCH),
    ],
)
def test_values_as_files_give_them(text, x, expected):
    assert outcome(text, {"x": x}) == expected


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("x >= 3", "n/a"),
        ("x >= '3'", "n/a"),
        ("x >= '2024-01-01'", "n/a"),
        ("x >= '2024-01-01'", 1700000000),
        ("x == 1000", "1_000"),
        ("x == '7'", ["7"]),
        ("x == ''", 7),
        ("x in ['7']", ["7"]),
        ("x == x", {"a": 1}),
        ("x == 1", True),
        ("x", 1),
        ("x", "yes"),
        ("1 in x", "123"),
        ("'1' in x", 123),
        ("x == 'a'", b"\xff"),
        ("len(x) == 1", b"\xff"),
        ("len(x) == 1", 5),
        ("x.lower() == 'a'", ["a"]),
        ("x.startswith(1)", "1"),
        ("1 / x > 1", 0),
        ("1 % x is None", 0),
        ("x - x == 0", float("inf")),
        ("x * 1000000000000 == 'a'", "a"),
        ("x * 1000000000000 == 1", [1]),
        ("x % 1 == 'a'", "%1000000000d"),
        ("x * x > 1", "9e999999999"),
    ],
)
def test_a_mismatch_is_unknown_and_counted(text, x):
    assert outcome(text, {"x": x}) == outcome(f"not {text}", {"x": x}) == MISMATCH


@pytest.mark.parametrize(
    ("text", "a", "b", "expected"),
    [
        ("a < b", "9", "10", YES),
        ("a + b == 19", "9", "10", YES),
        ("a != b", "9", "10", YES),
        ("a < b", "", "10", NULL),
        ("a > b", "n/a", "10", MISMATCH),
        ("a == b", "007", "7", MISMATCH),
        ("a + b == 'xy'", "x", "y", MISMATCH),
    ],
)
def test_two_cells(text, a, b, expected):
    assert outcome(text, {"a": a, "b": b}) == expected


def test_long_and_deep_values():
    deep = []
    for _ in range(5000):
        deep = [deep]
    record = {"text": "word " * 1_000_000 + "END", "deep": deep}
    assert outcome("'end' in text.lower() and len(text) > 5e6 and len(deep) == 1", record) == YES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "score >= 3"),
        ("score >", "not a Python expression"),
        ("a\0", "not a Python expression"),
        ("a == '\ud800'", "not a Python expression"),
        ("a > 1) or (b > 1", "brackets"),
        ("(a > 1", "brackets"),
        ("a > 1; b > 1", "not a Python expression"),
        ("lang = 'de'", "`==`"),
        ("lang <> 'de'", "`!=`"),
        ("a > 1 AND b > 1", "`and`"),
        ("a > 1 && b > 1", "`and`"),
        ("a > 1 & b > 1", "`and`"),
        ("(a > 1) | (b > 1)", "`or`"),
        ("~a", "`not`"),
        ("a LIKE 'x%'", "startswith"),
        ("from == 'a = b'", "field('from')"),
        ("my score > 1", "field('a b')"),
        ("a is NULL", "x is None"),
        ("a > None", "x is None"),
        ("a in [1, None]", "x is None"),
        ("lang in [de, en]", "in quotes"),
        ("lang in ('de')", "in ['de']"),
        ("lang == ['de']", "lang in ['de']"),
        ("lang == 'de' or 'en'", "lang in ['de', 'en']"),
        ("day > 2024-10-10", "'2024-12-31'"),
        ("'score' > 3", "names no field"),
        ("tags[-1] == 'a'", "tags[0]"),
        ("a > 9**9**9", "no powers"),
        ("a == 'a' * 1000000000", "only numbers"),
        ("a == '%1000000000d' % 1", "only numbers"),
        ("a in [1] * 1000000000", "list"),
        ("a > 1 << 1000000000", "not allowed"),
        ("a > 1e99999999999999999999999", "not allowed"),
        ("a in [x for x in b]", "not allowed"),
        ("(lambda: a)()", "not allowed"),
        ("f'{a}' == 'a'", "not allowed"),
        ("a.__class__ == 1", "not allowed"),
        ("a.lower().b == 1", "not allowed"),
        ("open(a)", "not allowed"),
        ("a.format(1) == 'a'", "not allowed"),
        ("len(a, b) > 1", "not allowed"),
        ("len(*a) > 1", "not allowed"),
        ("(b := a)", "not allowed"),
        ("(a or 0) > 1", "not allowed"),
        ("a == b'a'", "not allowed"),
        pytest.param("a" * (MAX_LENGTH + 1), str(MAX_LENGTH), id="long"),
        pytest.param("not " * MAX_DEPTH + "a", "nested", id="deep"),
        pytest.param("-" * 3990 + "a", "nested", id="too deep to parse"),
        pytest.param("a+" * 1990 + "a", "nested", id="long sum"),
        pytest.param("(" * 1000 + "a" + ")" * 1000, "nested", id="brackets"),
    ],
)
def test_refusals_say_what_to_write(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Condition(text)


def test_a_condition_can_be_pickled():
    condition = pickle.loads(pickle.dumps(Condition("a in ['x'] and b > 0.5")))
    assert condition.holds({"a": "x", "b": 1}, Counter())


def test_threads_do_not_see_each_others_record():
    condition, barrier = Condition("a == b"), Barrier(2, timeout=10)

    class Waiting(dict):
        def __getitem__(self, key):
            barrier.wait()
            return super().__getitem__(key)

    with ThreadPoolExecutor(2) as pool:
        records = [Waiting(a=1, b=1), Waiting(a=2, b=2)]
        assert all(pool.map(lambda record: condition.holds(record, Counter()), records))


def random_condition(rng, depth):
    """A text and its model, in which false is 0, unknown is 0.5, true is 1, `and` is min and `or` is max."""
    kind = rng.choice(["and", "or", "not"] if depth else ["compare", "chain", "in", "null"])
    if depth:
        (left, first), (right, second) = (random_condition(rng, rng.randrange(depth)) for _ in range(2))
        if kind == "not":
            return f"not ({left})", lambda row: 1 - first(row)
        pick = min if kind == "and" else max
        return f"({left}) {kind} ({right})", lambda row: pick(first(row), second(row))

    def known(test, *values):
        return 0.5 if None in values else int(test(*values))

    x, y = rng.sample("abc", 2)
    if kind == "null":
        return f"{x} is None", lambda row: int(row[x] is None)
    if kind == "in":
        return f"{x} not in [2, 5]", lambda row: known(lambda value: value not in (2, 5), row[x])
    if kind == "chain":
        less = operator.lt
        return f"3 < {x} < {y}", lambda row: min(known(less, 3, row[x]), known(less, row[x], row[y]))
    sign, test = rng.choice([("==", operator.eq), ("!=", operator.ne), (">=", operator.ge)])
    return f"{x} + 8 {sign} {y}", lambda row: known(lambda u, v: test(u + 8, v), row[x], row[y])


def test_the_logic_agrees_with_a_model_however_values_are_stored():
    rng = random.Random(0)
    forms = [int, float, str, Decimal, lambda number: str(number).encode()]
    for _ in range(200):
        text, model = random_condition(rng, rng.randrange(5))
        condition = Condition(text)
        for values in itertools.product([None, 2, 4, 10], repeat=3):
            row, tally = dict(zip("abc", values, strict=True)), Counter()
            record = {
                name: rng.choice([None, float("nan")]) if value is None else rng.choice(forms)(value)
                for name, value in row.items()
                if value is not None or rng.random() < 0.5
            }
            expected = {0: NO, 0.5: NULL, 1: YES}[model(row)]
            assert (condition.holds(record, tally), dict(tally)) == expected, (text, record)
