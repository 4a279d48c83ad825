"""Telling whether a text is that of a record which was taken down."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...infra.formats.json.codec import escape_surrogates
from ...infra.key_index import DIGEST
from ...infra.output.manifest import FileEntry
from ...infra.output.takedowns import TakenDown, read_files
from ...infra.shards import Json, cache_key
from ..kernels.dedup import minhash
from ..kernels.dedup.matching import agreeing, band_keys
from ..match import signatures
from ..match.banding import minhash_banding
from ..records.encoded import Encoded
from ..records.texts import Text, TextFields
from ..step import Step
from . import forms

_PAIRS_AT_ONCE = 1 << 20


class Columns(NamedTuple):
    """The names under which a scan stores the signatures that takedowns compare, if it does."""

    hashes: str | None
    minhashes: str | None

    @classmethod
    def among(cls, columns: Iterable[tuple[str, Json]]) -> "Columns":
        """`columns` has the name and the `cache_data` of each `ScanColumn`."""
        names = {cache_key(data): name for name, data in columns}
        return cls(names.get(cache_key("all")), names.get(cache_key([minhash.VERSION, "all", False])))


class Takedowns:
    """What is remembered of all records that were taken down. It takes up to 2 KB for each of them.

    A text matches if its hash is remembered, or if its MinHash is near one that is. The threshold is that of
    the takedown, and the signatures are always of the whole text, so no later setting can weaken the rule.
    """

    def __init__(self, records: Iterable[TakenDown], files: Sequence[FileEntry] = ()) -> None:
        self.files, self.key = files, cache_key([file.checksum for file in files])
        hashes, similar = set[bytes](), defaultdict[float, set[bytes]](set)
        self._openings: set[int] = set()
        self._ids: dict[str, dict[str | None, set[str]]] = {}  # By source, and then by `TakenDown.fields`.
        self.vectors: dict[str, list[bytes]] = {}
        for record in records:
            hashes.update(record.hashes)
            self._openings.update(record.openings)
            ids = self._ids.setdefault(record.source, {}).setdefault(record.fields, set())
            if not record.shares_id:
                ids.add(record.id)
            for signature in record.minhashes:
                similar[record.threshold].add(signature)
            for key, vector in record.vectors.items():
                self.vectors.setdefault(key, []).append(vector)
        self._hashes = np.array(sorted(hashes), DIGEST)
        self._similar = [_MinHashIndex(threshold, sorted(rows)) for threshold, rows in similar.items()]

    @classmethod
    def of(cls, output: str, files: Sequence[FileEntry]) -> "Takedowns | None":
        return cls(read_files(output, files), files) if files else None

    def has_hashes(self, hashes: np.ndarray) -> np.ndarray:
        if not len(self._hashes):
            return np.zeros(len(hashes), bool)
        wanted = np.ascontiguousarray(hashes).view(DIGEST).ravel()
        return self._hashes[np.searchsorted(self._hashes, wanted).clip(max=len(self._hashes) - 1)] == wanted

    def has_similar(self, minhashes: np.ndarray) -> np.ndarray:
        found = np.zeros(len(minhashes), bool)
        for similar in self._similar:
            found[similar.among(minhashes)] = True
        return found

    def identical(self, texts: Sequence[Text]) -> np.ndarray:
        """For each text, whether its hash is remembered."""
        return self.has_hashes(signatures.hashes(Encoded.of(texts)))

    def matches(self, texts: Sequence[Text]) -> np.ndarray:
        """For each text, whether it is identical or similar to one that was taken down."""
        encoded = Encoded.of(texts)
        found = self.has_hashes(signatures.hashes(encoded))
        if texts and self._similar:
            found |= self.has_similar(signatures.minhashes(encoded))
        return found

    def is_quoted_in(self, excerpt: str) -> bool:
        """Whether the excerpt of a rejected record was taken down, or has the start of a text that was."""
        if not excerpt:
            return False
        is_known = bool(self.identical([forms.plain(excerpt)])[0])
        return is_known or not self._openings.isdisjoint(forms.openings_in(excerpt))

    def forbids_showing(self, record: dict[str, Any], fields: TextFields, steps: Sequence[Step]) -> bool:
        """Whether the record is a copy of one that was taken down, and so must not be quoted.

        The audit does not tell, since a filter may have removed the copy before the scan compared it.
        """
        texts = [forms.as_read(record, fields), forms.as_masked(record, fields, steps)]
        return bool(self.matches([text for text in texts if text]).any())

    def ids_in(self, source: str, fields: TextFields | None) -> set[str] | None:
        """The ids of a source's records that no signature can find, if `fields` now hold its text.

        Either other fields held it at the time, or it could not be read. None if there are no such records.
        """
        known = self._ids.get(escape_surrogates(source), {})
        found = [ids for before, ids in known.items() if before != str(fields)]
        return set[str]().union(*found) if found else None


class _MinHashIndex:
    """An index of the remembered MinHash signatures that have one threshold, by the keys of their bands."""

    def __init__(self, threshold: float, rows: Sequence[bytes]) -> None:
        self._banding = minhash_banding(threshold, minhash.HASHES)
        self._rows = np.frombuffer(b"".join(rows), np.uint16).reshape(len(rows), -1)
        keys = self._keys_of(self._rows, np.arange(len(rows)))
        order = np.argsort(keys)
        self._keys, self._owners = keys[order], order // self._banding.bands

    def among(self, minhashes: np.ndarray) -> np.ndarray:
        """The numbers of the rows that are near one of these signatures."""
        wanted = np.flatnonzero(minhashes.any(axis=1))
        keys, theirs = self._keys_of(minhashes, wanted), np.repeat(wanted, self._banding.bands)
        firsts = np.searchsorted(self._keys, keys)
        counts = np.searchsorted(self._keys, keys, "right") - firsts
        found, shared = [wanted[:0]], np.flatnonzero(counts)
        at_once = max(1, _PAIRS_AT_ONCE // int(counts.max(initial=1)))
        for start in range(0, len(shared), at_once):
            some = shared[start : start + at_once]
            sizes = counts[some]
            # Each shared key pairs its row with all the remembered signatures that have that key.
            places = np.repeat(firsts[some] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
            ours, left = np.unique(self._owners[places], return_inverse=True)
            right = np.repeat(theirs[some], sizes)
            lanes = agreeing(np.concatenate([self._rows[ours], minhashes]), left, right + len(ours))
            found.append(np.unique(right[lanes >= self._banding.least]))
        return np.concatenate(found)

    def _keys_of(self, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        rows = rows.view()
        rows.flags.writeable = False  # The kernel is compiled for such arrays already.
        return band_keys(rows, wanted, self._banding.bands, self._banding.rows).ravel()
