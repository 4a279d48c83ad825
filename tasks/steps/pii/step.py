"""The `pii` step: e-mail addresses, public IP addresses and secret keys."""

import re
from typing import Literal

from pydantic import Field

from ...step import Editor, EditStep, Tally

Kind = Literal["secret", "email", "ip"]

# Longer than any address or the telling start of any key.
_LAST_WORD = re.compile(r"""[^\s"',;<>()\[\]{}]{1,400}\Z""")


class Pii(EditStep):
    """Mask e-mail addresses, public IP addresses and secret keys."""

    name = "pii"

    kinds: tuple[Kind, ...] = Field(("secret", "email", "ip"), min_length=1, description="What to mask.")

    def identity(self) -> object:
        from .patterns import VERSION

        return self, VERSION

    def editor(self) -> Editor:
        from .patterns import FINDERS, is_harmless, spans

        finders = [finder for kind, finder in FINDERS.items() if kind in self.kinds]

        def mask(text: str, tally: Tally) -> str:
            for find, label, placeholder in () if is_harmless(text) else finders:
                pieces: list[str] = []
                copied = 0
                for start, stop in spans(find, text):
                    pieces += text[copied:start], placeholder
                    tally[label] += 1
                    copied = stop
                if pieces:
                    text = "".join([*pieces, text[copied:]])
            return text

        return mask

    def redact(self, excerpt: str, cut: bool) -> str:
        # Half an address or key is no longer recognised, so what the cut went through is left out.
        if cut and (last := _LAST_WORD.search(excerpt, max(0, len(excerpt) - 400))):
            return super().redact(excerpt[: last.start()], cut) + "…"
        return super().redact(excerpt, cut)
