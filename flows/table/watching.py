"""Progress and messages, in the words of someone who has a table rather than files and flags."""

import re
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from ..observer import Observer, StageProgress

_SECONDS_BEFORE_A_BAR = 1


def reworded(message: str, names: Mapping[str, str]) -> str:
    """`names` says what to call each scratch file."""
    for path, name in names.items():
        message = re.sub(
            rf"{re.escape(path)}:(\d+)|record ([\d,]+) of {re.escape(path)}",
            lambda found, name=name: f"row {int((found[1] or found[2]).replace(',', '')) - 1:,} of {name}",  # type: ignore[misc]
            message,
        ).replace(path, name)
    message = re.sub(
        r"(?<=use |ith )(--text-field (\S+|'[^']*') ?)+$",
        lambda found: f"text_field={shlex.split(found[0])[1::2]}",
        message,
    )
    message = re.sub(r"--set (\w+)\.(\w+)=(\.\.\.|\w+)", r"steps={'\1': {'\2': \3}}", message)
    if re.match(r"references(\[\d+\])?: .*--text-field", message):  # That would apply to the table too.
        problem = message.partition("Name the right")[0]
        message = f"{problem}Give only the right column, as in references=test['name']."
    return message.replace("--text-field", "text_field").replace("--set ", "")


class TableObserver(Observer):
    """It logs as `curate` does, keeps the warnings, and shows a bar for a stage that takes a while."""

    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__()
        self._names = names
        self.warnings: list[str] = []
        self._bar: Any = None

    def note(self, text: str) -> None:
        super().note(reworded(text, self._names))

    def warn(self, text: str) -> None:
        self.warnings.append(text := reworded(text, self._names))
        super().warn(text)

    def progress(self, stage: StageProgress) -> None:
        if stage.state == "starting":
            self._bar = _new_bar(stage)
        elif self._bar is not None:
            self._bar.n = stage.size if stage.state == "finished" else stage.done
            if stage.state == "finished":
                self.close()

    def advance(self, size: int) -> None:
        """The running task has done this many more bytes."""
        if self._bar is not None:
            self._bar.update(min(size, self._bar.total - self._bar.n))

    def say_that_kernels_compile(self) -> None:
        if _is_watched():
            print(
                "Shardwise is compiling some kernels, which it does only once.", file=sys.stderr, flush=True
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or bool(sys.stderr and sys.stderr.isatty())


def _new_bar(stage: StageProgress) -> Any:
    if not _is_watched():
        return None
    # This bar is plain text, since the one for notebooks needs ipywidgets.
    from tqdm.std import tqdm

    return tqdm(
        desc=stage.name,
        total=max(stage.size, 1),
        unit="B",
        unit_scale=True,
        delay=_SECONDS_BEFORE_A_BAR,
        miniters=0,
        smoothing=0,
    )
