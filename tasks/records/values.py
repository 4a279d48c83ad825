"""Values as sources store them: as binary, padded with nulls, or spelled as JSON inside a string."""

import ast
import datetime
import decimal
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ...infra.formats.json import codec as json_codec

_DEEPEST_SPELLED = 100
BINARY_KEYS = ("bytes", "data")  # Under these keys, bytes are an attachment and are never decoded as text.

_PYTHON_STRING = re.compile(r"""'[^'\\]*+(?:\\.[^'\\]*+)*+'|"[^"\\]*+(?:\\.[^"\\]*+)*+\"""")
_NUMPY_STRINGS = re.compile(rf"\[(?:{_PYTHON_STRING.pattern})(?:\s++(?:{_PYTHON_STRING.pattern}))++\]\s*+")


def decoded(value: Any) -> Any:
    """Bytes as text if they are UTF-8, since some Parquet writers store text as binary."""
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


def canonical(value: Any, keep_nulls: bool = False) -> Any:
    """Normalise what Parquet may change in a value: null keys, key order, 1 as 1.0 and text as binary."""
    if type(value) is str:
        return value
    if isinstance(value, dict):
        keys = [key for key in sorted(value) if keep_nulls or value[key] is not None]
        return {key: canonical(value[key], keep_nulls) for key in keys}
    if isinstance(value, list):
        return [canonical(item, keep_nulls) for item in value]
    return _plain(value)


def unpadded(value: Any) -> Any:
    """Like `canonical`, but keys keep their order, which a model sees, and attachments keep their bytes."""
    if type(value) is str:
        return value
    if isinstance(value, dict):
        return {
            key: item if type(item) is bytes and key in BINARY_KEYS else unpadded(item)
            for key, item in value.items()
            if item is not None
        }
    return [unpadded(item) for item in value] if isinstance(value, list) else _plain(value)


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else decoded(value)


def is_same(a: Any, b: Any) -> bool:
    """Unlike `==`, this tells 1 from 1.0 and from True, and takes NaN as equal to itself."""
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(is_same(value, b[key]) for key, value in a.items())
    if isinstance(a, list):
        return len(a) == len(b) and all(map(is_same, a, b))
    return a == b or (a != a and b != b)


def as_json(value: Any) -> Any:
    """The JSON value for one of the common Python objects that JSON lacks. Any other raises TypeError."""
    if type(value).__name__ in ("NAType", "NaTType"):  # These are pandas's missing values.
        return None
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers and arrays.
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return f"{value:f}"
    raise TypeError(f"a value of the type {type(value).__name__}")


def is_filled(value: Any) -> bool:
    return value not in (None, "", [], {})


def words_in(value: Any) -> Iterator[str]:
    """Every string and number in a value, in an order that does not depend on the order of its keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key in sorted(value):
            yield from words_in(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from words_in(item)
    elif value is not None:
        yield str(_plain(value))


def parsed(value: Any) -> Any:
    """The object or array that a string spells as JSON. Any other value is returned as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        found = json_codec.decode(value)
    except (ValueError, RecursionError):
        return value
    return value if json_codec.nested_deeper([found], _DEEPEST_SPELLED) else found


def from_cell(cell: str) -> Any:
    """Like `parsed`, but also for the Python spelling in which pandas writes a list to a CSV cell."""
    if (found := parsed(cell)) is not cell or not cell.startswith(("[", "{")):
        return found
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns about escapes that it does not know.
            found = ast.literal_eval(_with_commas(cell))
        # Encoding again turns whatever else Python can spell into plain JSON values.
        found = parsed(json_codec.encode(found))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return cell
    return found if isinstance(found, list | dict) else cell


def _with_commas(cell: str) -> str:
    """pandas holds a list from Parquet as a NumPy array, which is printed without commas. Put them back."""
    if _NUMPY_STRINGS.fullmatch(cell):  # Python would read ['a' 'b'] as ['ab'].
        return f"[{', '.join(_PYTHON_STRING.findall(cell))}]"
    return cell.replace("}\n {", "}, {")
