"""A condition on the fields of a record: a Python expression that simpleeval evaluates."""

import ast
from collections import Counter
from typing import Any

from simpleeval import SimpleEval

from .operators import CURRENT, FUNCTIONS, OPERATORS, combine, truth
from .syntax import Parser

MISSING = "missing or null field"
INCOMPARABLE = "values that cannot be compared"

_EVALUATOR = SimpleEval(OPERATORS, FUNCTIONS, names=CURRENT, allowed_attrs={})
_EVALUATOR.nodes[ast.BoolOp] = lambda node: combine(
    (truth(_EVALUATOR.eval("", part)) for part in node.values), decisive=isinstance(node.op, ast.Or)
)


class Condition:
    """A parsed condition, which can be pickled and shared between threads. Bad text raises ValueError."""

    def __init__(self, text: str) -> None:
        parser = Parser(text)
        self._tree = parser.parse()
        self.fields = tuple(parser.fields)

    def holds(self, record: dict[str, Any], tally: Counter[str]) -> bool:
        """Whether the record meets the condition.

        `tally` counts the record at most once: if it has values that cannot be compared, or else if a null
        left the answer unknown.
        """
        CURRENT.record, CURRENT.mismatched = record, False
        answer = truth(_EVALUATOR.eval("", self._tree))
        CURRENT.record = {}
        if CURRENT.mismatched:
            tally[INCOMPARABLE] += 1
        elif answer is None:
            tally[MISSING] += 1
        return answer is True
