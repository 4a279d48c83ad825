"""Which Python expressions are conditions, and what to write instead of the others.

Python's parser reads the text, and the tree is rebuilt from the parts that are allowed. A path such as
`meta.tags[0]` becomes one name and a method becomes a function, so simpleeval never looks up an attribute.
"""

import ast
import contextlib
import decimal
import re
from decimal import Decimal
from typing import Any

from .operators import BOOLEANS, METHODS, OPERATORS, Collection, Quoted, plain

MAX_LENGTH = 4000
MAX_DEPTH = 50

_STRINGS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|#.*""")
# What to write instead, by a pattern in a refused condition whose quoted texts have been emptied.
_HINTS = {
    r"[&|~]|!(?!=)|\b(AND|OR|NOT|IN|IS)\b": "Write `and`, `or`, `not`, `in` and `is` as lower-case words.",
    r"(?<![=!<>])=(?!=)|===|<>": "Compare with `==`, `!=`, `<=` or `>=`.",
    r"(?i)\b(like|between)\b": "Write `'word' in text`, `url.startswith('http')` or `1 <= score <= 5`.",
    r"`|\b(from|class|import|global|pass|return)\b": "Name such a field as field('from') or meta['from'].",
    r"\*\*|\^": "There are no powers: write 1e6, or x * x.",
}
_ALLOWED = f"Use fields, numbers, quoted text, + - * / // %, len, abs, and the methods {', '.join(METHODS)}."


class Parser:
    """Builds the tree to evaluate. Any syntax that has no case here is refused."""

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
            # Python's own message would name the brackets that were added above.
            if re.search("does not match|unmatched|never closed", reason):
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
        """Rebuild a part of the condition that must be true or false."""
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
        return _constant(Collection(kind(items) if all(isinstance(i, str) for i in items) else items))

    def value(self, node: ast.expr) -> ast.expr:
        if _is_null(node):
            raise ValueError("Test for a missing or null field with `x is None` or `x is not None`.")
        match node:
            case ast.Name("true" | "false" as word):
                return ast.Constant(BOOLEANS[word])
            case ast.Constant(str(text)):
                return ast.Constant(Quoted(text))
            case ast.Constant(int(number)):
                return ast.Constant(plain(number))
            case ast.Constant(float()):  # It is read again, because a float has lost digits.
                digits = self.lines[node.lineno - 1][node.col_offset : node.end_col_offset]
                with contextlib.suppress(decimal.InvalidOperation):
                    return _constant(Decimal(digits.decode()))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, part):
                if isinstance(value := self.number(part), ast.Constant):
                    return _constant(OPERATORS[type(op)](value.value))
                return ast.UnaryOp(op, value)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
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
