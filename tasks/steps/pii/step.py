"""The `pii` step: e-mail addresses, public IP addresses and secret keys."""

import functools
import re
from collections.abc import Callable, Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ....infra.options import ONE_OR_MANY
from ....infra.shards import Json
from ...step import Tally, TextEditStep

Kind = Literal["secret", "email", "ip"]

# No address is longer than 400 characters, and every key is recognised within that many.
_LAST_WORD = re.compile(r"""[^\s"',;<>()\[\]{}]{1,400}\Z""")

# Raise this when the same text would be masked differently.
_VERSION = 1


def _domain(given: str) -> str:
    """People also write a domain as @example.org, .example.org or *.example.org."""
    if not (found := re.fullmatch(r"(?:\*?[@.])?([\w-]+(?:\.[\w-]+)*)\.?", given.strip().lower())):
        raise ValueError(
            "expected a domain such as example.org, or a list such as [example.org, example.com]"
        )
    return found[1]


class Pii(TextEditStep):
    """Mask e-mail addresses, public IP addresses and secret keys."""

    name = "pii"

    kinds: tuple[Kind, ...] = Field(("secret", "email", "ip"), min_length=1, description="What to mask.")
    keep_domains: Annotated[tuple[Annotated[str, AfterValidator(_domain)], ...], ONE_OR_MANY] = Field(
        (), description="E-mail addresses at these domains and their subdomains stay. Default: none stays."
    )

    def cache_data(self) -> Json:
        return [super().cache_data(), _VERSION]

    def load(self) -> dict[str, int]:
        self._possible_kinds("")  # This loads the kernel.
        return {}

    def edit(self, text: str, tally: Tally) -> str:
        kinds = self._possible_kinds(text)
        return self._mask(text, [kind for kind in kinds if kind in self.kinds], tally) if kinds else text

    def redact(self, excerpt: str, cut: bool) -> str:
        # Half an address or key is no longer recognised, so the word that was cut is left out.
        if cut and (last := _LAST_WORD.search(excerpt, max(0, len(excerpt) - 400))):
            return self._mask(excerpt[: last.start()], self.kinds, Tally()) + "…"
        return self._mask(excerpt, self.kinds, Tally())  # Unlike `edit`, this does not import Numba.

    def _mask(self, text: str, kinds: Collection[str], tally: Tally) -> str:
        from .patterns import mask

        return mask(text, kinds, self._keep_domains, tally)

    @functools.cached_property
    def _possible_kinds(self) -> Callable[[str], list[str]]:
        from .suspects import possible_kinds

        return possible_kinds

    @functools.cached_property
    def _keep_domains(self) -> frozenset[str]:
        return frozenset(self.keep_domains)
