"""A condition on the fields of a record: a Python expression that simpleeval evaluates.

The expression is checked once, and rebuilt from the few parts that are allowed. A whole path such as
`meta.tags[0]` becomes one name and a method becomes one of our functions, so that simpleeval never looks
up an attribute. Its operators are replaced by ones that can also answer "unknown", as those of SQL do.
"""

import ast
import contextlib
import decimal
import operator
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from simpleeval import SimpleEval  # type: ignore[import-untyped]

from ...records.fields import value_at

MISSING = "missing or null field"
INCOMPARABLE = "values that cannot be compared"
MAX_LENGTH = 4000
MAX_DEPTH = 50

# A result is unknown in one of two ways: None stands for a null, and this for values that do not fit.
_MISMATCH = object()
_BOOLEANS = {"true": True, "false": False, "": None}
_DATE = re.compile(r"\d{4}-\d\d")
# A fixed precision bounds the cost of arithmetic. The widest decimals of Parquet have 76 digits.
_MATH = decimal.Context(prec=80)


class Condition:
    """Raises ValueError if the text is not a condition. It can be pickled, and shared between threads."""

    def __init__(self, text: str) -> None:
        parser = _Parser(text)
        self._tree = parser.parse()
        self.fields = tuple(parser.fields)

    def holds(self, record: dict[str, Any], tally: Counter[str]) -> bool:
        """Counts the record at most once: if any values did not fit, or else if it fails for a null."""
        _CURRENT.record, _CURRENT.mismatched = record, False
        answer = _truth(_EVALUATOR.eval("", self._tree))
        _CURRENT.record = {}
        if _CURRENT.mismatched:
            tally[INCOMPARABLE] += 1
        elif answer is None:
            tally[MISSING] += 1
        return answer is True


class _Quoted(str):
    """Text that the condition itself gives, which is thus known to be meant as text."""


@dataclass(slots=True)
class _Collection:
    """Hides a list or a mapping from simpleeval, which would search all of it for modules at each use."""

    items: Any


class _CurrentRecord(threading.local):
    record: dict[str, Any]
    mismatched: bool

    def __getitem__(self, path: str) -> Any:
        return _plain(value_at(self.record, path))


def _plain(value: Any) -> Any:
    """A value of a record as the operators take it, with every number as a Decimal."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, (int, float, Decimal)):
        number = Decimal(str(value) if isinstance(value, float) else value)
        return None if number.is_nan() else number
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return _Collection(value) if isinstance(value, (list, tuple, dict)) else value


def _number(value: Any) -> Any:
    if value is None or isinstance(value, Decimal):
        return value
    if value == "" and not isinstance(value, _Quoted):
        return None
    if isinstance(value, str) and len(value) <= 1000 and value.isascii() and "_" not in value:
        with contextlib.suppress(decimal.InvalidOperation):
            return _plain(Decimal(value))
    return _MISMATCH


def _boolean(value: Any) -> Any:
    if isinstance(value, str):
        return _BOOLEANS.get(value.lower(), _MISMATCH) if len(value) <= len("false") else _MISMATCH
    return value if value is None or isinstance(value, bool) else _MISMATCH


def _sortable(left: str, right: str) -> tuple[Any, Any]:
    """Two texts as what they spell: numbers, moments in time, or else words."""
    if not left or not right:
        return None, None
    dates = [text for text in (left, right) if _DATE.match(text)]
    if len(dates) == 2:
        with contextlib.suppress(ValueError):
            first, second = map(datetime.fromisoformat, dates)
            return first.replace(tzinfo=first.tzinfo or UTC), second.replace(tzinfo=second.tzinfo or UTC)
    if dates:  # A year or a month alone, such as '2024', sorts correctly as text.
        fits = all(text in dates or (len(text) == 4 and text.isdecimal()) for text in (left, right))
        return (left, right) if fits else (_MISMATCH, _MISMATCH)
    numbers = _number(left), _number(right)
    return (left, right) if numbers == (_MISMATCH, _MISMATCH) else numbers


def _apply(function: Callable[..., Any], *values: Any) -> Any:
    """Calls the function, unless a value is unknown. Values that it cannot take are a mismatch."""
    unknown = [value for value in values if value is None or value is _MISMATCH]
    if unknown:
        return _MISMATCH if _MISMATCH in unknown else None
    try:
        return function(*values)
    except (TypeError, ArithmeticError):
        return _MISMATCH


def _compare(test: Callable[[Any, Any], bool], left: Any, right: Any) -> Any:
    if left is None or right is None:
        return _apply(test, left, right)
    if isinstance(left, bool) or isinstance(right, bool):
        return _apply(test, _boolean(left), _boolean(right))
    if not (isinstance(left, str) and isinstance(right, str)):
        return _apply(test, _number(left), _number(right))
    if test not in (operator.eq, operator.ne):
        return _apply(test, *_sortable(left, right))
    if left != right and not isinstance(left, _Quoted) and not isinstance(right, _Quoted):
        number = _number(left)
        if isinstance(number, Decimal) and number == _number(right):
            return _MISMATCH  # Two cells "007" and "7" are equal as amounts, but differ as codes.
    return test(left, right)


def _contains(item: Any, holder: Any) -> Any:
    if not isinstance(holder, _Collection):
        return str.__contains__(holder, item)
    if isinstance(holder.items, dict):  # Parquet gives each row every key, so a null counts as absent.
        return _plain(holder.items.get(item)) is not None if isinstance(item, str) else _MISMATCH
    if isinstance(holder.items, frozenset) and isinstance(item, str):
        return item in holder.items
    return _combine((_compare(operator.eq, item, _plain(each)) for each in holder.items), decisive=True)


def _combine(answers: Iterable[Any], decisive: bool) -> Any:
    """SQL's `or` if True is the decisive answer, and its `and` if False is. Stops at that answer."""
    result = not decisive
    for answer in answers:
        if answer is decisive:
            return answer
        if not isinstance(answer, bool) and result is not _MISMATCH:
            result = answer
    return result


def _truth(value: Any) -> Any:
    """The answer of one test. A mismatch is noted here, because a later `or` may hide it."""
    if (answer := _boolean(value)) is _MISMATCH:
        _CURRENT.mismatched = True
    return answer


def _floor_divide(left: Decimal, right: Decimal) -> tuple[Decimal, Decimal]:
    """Rounds the quotient down as Python's integers do, where Decimal would round it towards zero."""
    quotient, rest = _MATH.divmod(left, right)
    if rest and (rest < 0) != (right < 0):
        return _MATH.subtract(quotient, 1), _MATH.add(rest, right)
    return quotient, rest


def _on_numbers(function: Callable[..., Decimal]) -> Callable[..., Any]:
    return lambda *values: _apply(function, *map(_number, values))


def _call(function: Callable[..., Any], *values: Any) -> Any:
    """Calls one of Python's own functions, which needs the real list and may return an int."""
    return _plain(_apply(function, *(v.items if isinstance(v, _Collection) else v for v in values)))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Eq: partial(_compare, operator.eq),
    ast.NotEq: partial(_compare, operator.ne),
    ast.Lt: partial(_compare, operator.lt),
    ast.LtE: partial(_compare, operator.le),
    ast.Gt: partial(_compare, operator.gt),
    ast.GtE: partial(_compare, operator.ge),
    ast.In: partial(_apply, _contains),
    ast.Is: lambda value, _: value if value is _MISMATCH else value is None,
    ast.Not: lambda value: _apply(operator.not_, _truth(value)),
    ast.Add: _on_numbers(_MATH.add),
    ast.Sub: _on_numbers(_MATH.subtract),
    ast.Mult: _on_numbers(_MATH.multiply),
    ast.Div: _on_numbers(_MATH.divide),
    ast.FloorDiv: _on_numbers(lambda left, right: _floor_divide(left, right)[0]),
    ast.Mod: _on_numbers(lambda left, right: _floor_divide(left, right)[1]),
    ast.USub: _on_numbers(_MATH.minus),
    ast.UAdd: _on_numbers(_MATH.plus),
}
_METHODS = ("lower", "upper", "strip", "startswith", "endswith")
_FUNCTIONS = {
    "abs": _on_numbers(_MATH.abs),
    "len": partial(_call, lambda value: _MISMATCH if isinstance(value, bytes) else len(value)),
    **{name: partial(_call, getattr(str, name)) for name in _METHODS},
}
_CURRENT = _CurrentRecord()
_EVALUATOR = SimpleEval(_OPERATORS, _FUNCTIONS, names=_CURRENT, allowed_attrs={})
_EVALUATOR.nodes[ast.BoolOp] = lambda node: _combine(
    (_truth(_EVALUATOR.eval("", part)) for part in node.values), decisive=isinstance(node.op, ast.Or)
)

_STRINGS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|#.*""")
# What to write instead, by a pattern in a refused condition whose quoted texts have been emptied.
_HINTS = {
    r"[&|~]|!(?!=)|\b(AND|OR|NOT|IN|IS)\b": "Write `and`, `or`, `not`, `in` and `is` as lower-case words.",
    r"(?<![=!<>])=(?!=)|===|<>": "Compare with `==`, `!=`, `<=` or `>=`.",
    r"(?i)\b(like|between)\b": "Write `'word' in text`, `url.startswith('http')` or `1 <= score <= 5`.",
    r"`|\b(from|class|import|global|pass|return)\b": "Name such a field as field('from') or meta['from'].",
    r"\*\*|\^": "There are no powers: write 1e6, or x * x.",
}
_ALLOWED = f"Use fields, numbers, quoted text, + - * / // %, len, abs, and the methods {', '.join(_METHODS)}."


class _Parser:
    """Builds the tree to evaluate. Whatever no case here takes is refused."""

    def __init__(self, text: str) -> None:
        if not text.strip() or len(text) > MAX_LENGTH:
            raise ValueError(f"A condition has 1 to {MAX_LENGTH} characters, as in `score >= 3`.")
        self.text = text
        self.unquoted = _STRINGS.sub("''", text)
        self.fields: dict[str, None] = {}

    def parse(self) -> ast.expr:
        too_deep = ValueError(f"The condition is nested more than {MAX_DEPTH} levels deep.")
        try:
            # Brackets let a condition span lines. Two kinds are tried, since `a) or (b` would fit one.
            ast.parse(f"[{self.text}\n]", mode="eval")
            tree = ast.parse(source := f"({self.text}\n)", mode="eval").body
            self.lines = source.encode().splitlines()
        except (SyntaxError, ValueError) as error:
            reason = getattr(error, "msg", str(error)).partition(". ")[0]
            if re.search("does not match|unmatched|never closed", reason):  # Python would name ours.
                raise ValueError("The brackets of the condition do not match.") from None
            advice = "Put text and dates in quotes, and name a field with a space as field('a b')."
            raise self.refusal(f"The condition is not a Python expression: {reason}.", advice) from None
        except (RecursionError, MemoryError):
            raise too_deep from None
        level: list[ast.AST] = [tree]
        for _ in range(MAX_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise too_deep
        if re.search(r"\bin\s*\(\s*''\s*\)", self.unquoted):
            raise ValueError("`in ('de')` would search the letters of the text. Write `in ['de']`.")
        tree = self.test(tree)
        if not self.fields:
            raise ValueError("The condition names no field. Write a field without quotes: lang == 'de'.")
        return tree

    def test(self, node: ast.expr) -> ast.expr:
        """A part that is true or false."""
        match node:
            case ast.BoolOp(op, parts):
                return ast.BoolOp(op, [self.test(part) for part in parts])
            case ast.UnaryOp(ast.Not(), part):
                return ast.UnaryOp(ast.Not(), self.test(part))
            case ast.Compare(first, ops, rest):
                pairs = list(map(self.comparison, [first, *rest], ops, rest))
                return pairs[0] if len(pairs) == 1 else ast.BoolOp(ast.And(), pairs)
        match value := self.value(node):
            case ast.Name() | ast.Constant(bool()) | ast.Call(ast.Name("startswith" | "endswith")):
                return value
        advice = "Compare it, as in `len(text) > 0` or `lang in ['de', 'en']`."
        raise self.refusal(f"`{ast.unparse(node)}` is not true or false.", advice)

    def comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
        test: ast.expr
        if isinstance(op, ast.In | ast.NotIn):
            test = ast.Compare(self.value(left), [ast.In()], [self.values(right)])
        elif isinstance(op, ast.Eq | ast.NotEq | ast.Is | ast.IsNot) and any(map(_is_null, (left, right))):
            test = ast.Compare(
                self.value(right if _is_null(left) else left), [ast.Is()], [ast.Constant(None)]
            )
        elif isinstance(op, ast.Is | ast.IsNot):
            raise ValueError("`is` goes only with None, as in `x is None`. Otherwise write `==` or `!=`.")
        else:
            return ast.Compare(self.value(left), [op], [self.value(right)])
        return ast.UnaryOp(ast.Not(), test) if isinstance(op, ast.NotIn | ast.NotEq | ast.IsNot) else test

    def values(self, node: ast.expr, kind: type = frozenset) -> ast.expr:
        """One value, or a list of constants. A list that holds only text becomes the given kind."""
        if not isinstance(node, ast.List | ast.Tuple | ast.Set):
            return self.value(node)
        parts = [self.value(part) for part in node.elts]
        items = [part.value for part in parts if isinstance(part, ast.Constant)]
        if len(items) < len(parts):
            raise ValueError("A list holds only numbers, booleans and text in quotes, as in ['de', 'en'].")
        return _constant(_Collection(kind(items) if all(isinstance(i, str) for i in items) else items))

    def value(self, node: ast.expr) -> ast.expr:
        if _is_null(node):
            raise ValueError("Test for a missing or null field with `x is None` or `x is not None`.")
        match node:
            case ast.Name("true" | "false" as word):
                return ast.Constant(_BOOLEANS[word])
            case ast.Constant(str(text)):
                return ast.Constant(_Quoted(text))
            case ast.Constant(int(number)):
                return ast.Constant(_plain(number))
            case ast.Constant(float()):  # It is read again, because a float has lost digits.
                digits = self.lines[node.lineno - 1][node.col_offset : node.end_col_offset]
                with contextlib.suppress(decimal.InvalidOperation):
                    return _constant(Decimal(digits.decode()))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, part):
                if isinstance(value := self.number(part), ast.Constant):
                    return _constant(_OPERATORS[type(op)](value.value))
                return ast.UnaryOp(op, value)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                if re.fullmatch(r"\d{4} - \d\d? - \d\d?", ast.unparse(node)):
                    raise ValueError("A date without quotes would be a subtraction. Write '2024-12-31'.")
                return ast.BinOp(self.number(left), op, self.number(right))
            case ast.Call(ast.Name("len" | "abs" as name), [part], []):
                return ast.Call(ast.Name(name), [self.value(part)], [])
            case ast.Call(ast.Attribute(part, "lower" | "upper" | "strip" as name), [], []):
                return ast.Call(ast.Name(name), [self.value(part)], [])
            case ast.Call(ast.Attribute(part, "startswith" | "endswith" as name), [affixes], []):
                return ast.Call(ast.Name(name), [self.value(part), self.values(affixes, tuple)], [])
            case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Call(ast.Name("field")):
                self.fields[path := self.path(node)] = None
                return ast.Name(path)
            case ast.List() | ast.Tuple():
                advice = "Write `lang in ['de']` or `len(tags) == 0`, and join tests with `and`."
                raise self.refusal("A list can only follow `in`.", advice)
        raise self.refusal(f"`{ast.unparse(node)}` is not allowed here.", _ALLOWED)

    def number(self, node: ast.expr) -> ast.expr:
        if isinstance(value := self.value(node), ast.Constant) and not isinstance(value.value, Decimal):
            raise ValueError(f"Arithmetic takes only numbers, and {ast.unparse(node)} is not one.")
        return value

    def path(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if not name.startswith("__"):
                return name
            case ast.Call(ast.Name("field"), [ast.Constant(str(name))], []) if name:
                return name
            case ast.Attribute(holder, name) if not name.startswith("__"):
                return f"{self.path(holder)}.{name}"
            case ast.Subscript(holder, ast.Constant(key)) if type(key) in (str, int):
                return f"{self.path(holder)}.{key!s}"
        advice = "Write meta.lang, meta['a key'], field('a name') or tags[0], counting from the start."
        raise ValueError(f"`{ast.unparse(node)}` is not allowed as a field. {advice}")

    def refusal(self, problem: str, advice: str) -> ValueError:
        hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, self.unquoted)]
        return ValueError(" ".join([problem, *(hints or [advice])]))


def _is_null(node: ast.expr) -> bool:
    match node:
        case ast.Name("null") | ast.Constant(None):
            return True
    return False


def _constant(value: Any) -> ast.expr:
    """A node for a value of a type that Python's own parser never gives."""
    return ast.Constant(value)
