"""The `pii` step: e-mail addresses, public IP addresses and secret keys."""

import re
from typing import Literal

from pydantic import Field

from ....infra.shards import Json
from ...step import Tally, TextEditStep

Kind = Literal["secret", "email", "ip"]

# No address is longer than 400 characters, and every key is recognised within that many.
_LAST_WORD = re.compile(r"""[^\s"',;<>()\[\]{}]{1,400}\Z""")

# Raise this when the same text would be masked differently.
_VERSION = 1


class Pii(TextEditStep):
    """Mask e-mail addresses, public IP addresses and secret keys."""

    name = "pii"

    kinds: tuple[Kind, ...] = Field(("secret", "email", "ip"), min_length=1, description="What to mask.")

    def cache_data(self) -> Json:
        return [super().cache_data(), _VERSION]

    def edit(self, text: str, tally: Tally) -> str:
        from .patterns import mask

        return mask(text, self.kinds, tally)

    def redact(self, excerpt: str, cut: bool) -> str:
        # Half an address or key is no longer recognised, so the word that was cut is left out.
        if cut and (last := _LAST_WORD.search(excerpt, max(0, len(excerpt) - 400))):
            return super().redact(excerpt[: last.start()], cut) + "…"
        return super().redact(excerpt, cut)
