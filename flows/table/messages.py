"""Rewording messages for the caller of `curate_table`, who has tables and arguments, not files and flags."""

import re
import shlex
from collections.abc import Mapping

_TEXT_FIELD_FLAGS = re.compile(r"(?:(?<=use )|(?<=with ))(--text-field (\S+|'[^']*') ?)+$")
_STEP_OPTION_FLAG = re.compile(r"--set (\w+)\.(\w+)=(\.\.\.|\w+)")
_NO_TEXT_IN_REFERENCES = re.compile(r"references(\[\d+\])?: .*--text-field")


def reworded(message: str, names: Mapping[str, str]) -> str:
    """Reword a message of a run. `names` says what to call each scratch file."""
    for path, name in names.items():
        message = _with_table_name(message, path, name)
    return _with_arguments(message)


def _with_table_name(message: str, path: str, name: str) -> str:
    """Name the table instead of its file. Records, counted from 1, become rows, counted from 0."""

    def row(found: re.Match[str]) -> str:
        record = int((found[1] or found[2]).replace(",", ""))
        return f"row {record - 1:,} of {name}"

    place = rf"{re.escape(path)}:(\d+)|record ([\d,]+) of {re.escape(path)}"
    return re.sub(place, row, message).replace(path, name)


def _with_arguments(message: str) -> str:
    """Replace the flags that the message advises with the arguments of `curate_table`."""
    message = _TEXT_FIELD_FLAGS.sub(lambda found: f"text_field={shlex.split(found[0])[1::2]}", message)
    message = _STEP_OPTION_FLAG.sub(r"steps={'\1': {'\2': \3}}", message)
    if _NO_TEXT_IN_REFERENCES.match(message):  # `text_field` is no remedy, since it applies to the table too.
        problem = message.partition("Name the right")[0]
        message = f"{problem}Give only the right column, as in references=test['name']."
    return message.replace("--text-field", "text_field").replace("--set ", "")
