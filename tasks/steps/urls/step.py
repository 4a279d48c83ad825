"""The `urls` step: remove the pages that block lists name."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field, PrivateAttr

from ....infra import storage
from ....infra.formats.json import codec as json_codec
from ....infra.options import ONE_OR_MANY, Location
from ....infra.shards import Json, cache_key
from ....infra.sizes import counted
from ....infra.storage.sampling import movable
from ...records.fields import value_at
from ...records.record import Record, Removal
from ...step import BatchContext, RecordStep, RunContext

if TYPE_CHECKING:
    from .indexing import Indexed
    from .lists import Lists

NO_URL = "without a URL"
UNREADABLE = "with an unreadable URL"

_VERSION = 1  # Raise this when the same lists would remove other records, or give another index or warning.


class Urls(RecordStep):
    """Remove the pages whose domain or URL prefix is on a block list."""

    # It has no `needs`, since the lists stay on disk. Searching them takes less memory than a batch does.
    name = "urls"
    caller_options = ("field",)
    missing_field_advice = "Name the field that holds the URL with urls.field."

    block: Annotated[tuple[Annotated[Location, AfterValidator(storage.absolute)], ...], ONE_OR_MANY] = Field(
        min_length=1, description="Files, folders or globs, with a domain or a URL prefix on each line."
    )
    field: str = Field(
        "url", min_length=1, description="The field that holds the URL. It may be a dotted path."
    )

    # What `prepare` made.
    _folder: str = PrivateAttr()
    _indexed: "Indexed" = PrivateAttr()

    def url_field(self) -> str:
        return self.field

    def reads(self) -> Sequence[str]:
        return [self.field]

    def cache_data(self) -> Json:
        files = ((movable(file.info), file.named) for file in self._lists.files)
        return [self.field, [[f.name, f.fingerprint, f.sample, named] for f, named in files], _VERSION]

    def prepare(self, context: RunContext) -> None:
        from .indexing import index_stage

        stage = index_stage(cache_key(self._index_data()), self._lists.files, context.budget)
        (result,) = context.run(stage)
        self._folder, self._indexed = result.folder, result.value

    def load(self) -> dict[str, int]:
        return {"entries": self._indexed.entries}

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        from .addresses import parse_url
        from .search import open_index

        pages, addresses = [], []
        for record in records:
            url = value_at(record.fields, self.field)
            if isinstance(url, str) and (address := parse_url(url)):
                pages.append(record)
                addresses.append(address)
            else:
                context.tally[NO_URL if url is None or url == "" else UNREADABLE] += 1
        index = open_index(self._folder, self._indexed.path_lengths, context.alive)
        for place, match in index.search(addresses).items():
            reason = "listed URL prefix" if match.is_prefix else "listed domain"
            file = json_codec.escape_surrogates(self._lists.files[match.file].info.uri)
            pages[place].remove(Removal(reason, detail=f"{match.entry} ({file}:{match.line})"))

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        warnings = [f"urls.block: {text}" for text in [*self._lists.warnings, *self._indexed.warnings]]
        kinds = [kind for kind in (NO_URL, UNREADABLE) if kind in tally]
        if counts := [f"{counted(tally[kind], 'record')} {kind}" for kind in kinds]:
            warnings.append(
                f"urls could not check {' and '.join(counts)} in the field {self.field!r}, and kept them. "
                "If the URL is in another field, name it with urls.field."
            )
        return warnings

    @functools.cached_property
    def _lists(self) -> "Lists":
        from .lists import find_lists

        return find_lists(self.block)

    def _index_data(self) -> Json:
        return [[[file.info.uri, file.info.fingerprint, file.named] for file in self._lists.files], _VERSION]
