"""The `keys` and `bucket` stages, which find the keys that a record shares with earlier ones.

A key is the hash of a passage or of a line. A **holder** is a record that has the key, packed into one number
with further bits of the hash. The first holders of a key keep its lines, and in all later ones they are cut.
"""

from dataclasses import dataclass

import numpy as np

from ....infra.shards import Job
from ...kernels.dedup.passages import RECORD_BITS, rank_holders
from ...match.index import look_up
from ...match.links import ENTRY
from ...match.match import keys_in
from ...scan.corpus import Corpus
from ...sort.pieces import Piece, PieceWriter, in_key_order
from ...sort.runs import WHOLE_KEY_ROWS, SortedRows, SortingWriter
from .rule import Rule
from .texts import take_texts

# A key of `record` whose lines are to be cut. `twin` is the first record that has it.
REPEAT = np.dtype([("record", "<i8"), ("key", "<u8"), ("twin", "<i8")])

_RECORDS_AT_ONCE = 1 << 15
_RECORD_MASK = (1 << RECORD_BITS) - 1


@dataclass(frozen=True)
class Keyed:
    keys: list[Piece]
    left_alone: list[Piece]


@dataclass(frozen=True)
class Bucketed:
    firsts: list[Piece]  # The entries of each key's first holders, which later runs must find in the index.
    repeats: list[Piece]


def write_keys(corpus: Corpus, rule: Rule, piece_bytes: int, records: range, job: Job) -> Keyed:
    """An ENTRY for each key of each kept record. Its field `record` is the holder."""
    with (
        SortingWriter(job, "keys", piece_bytes) as keys,
        SortingWriter(job, "left-alone", job.batch_bytes) as left_alone,
    ):
        for start in records[::_RECORDS_AT_ONCE]:
            kept = corpus.kept(start, min(start + _RECORDS_AT_ONCE, records.stop))
            for batch in corpus.fetch(job, kept, only_text=True):
                texts, others = take_texts(batch, rule)
                entries = np.empty(len(texts.keys.keys), ENTRY)
                entries["key"] = texts.keys.keys
                holders = texts.numbers[texts.text_of_line[texts.keys.firsts]]
                entries["record"] = texts.keys.checks << RECORD_BITS | holders
                keys.write(entries)
                left_alone.write(others)
                job.progress(len(texts.data))
    return Keyed(keys.pieces, left_alone.pieces)


def find_repeats(rule: Rule, first_new: int, keys: SortedRows, index: SortedRows, job: Job) -> list[Bucketed]:
    """`keys` are those of the new records, and `index` has the first holders among the settled ones."""
    (span,) = job.spans
    with job.create("firsts") as sink, SortingWriter(job, "repeats", 2 * job.batch_bytes) as repeats:
        firsts, common_firsts = PieceWriter(sink, "firsts"), np.zeros(0, ENTRY)
        for batch in keys.unsorted_batches(*keys_in(span), job.batch_bytes, whole_keys=False):
            # A very common key spans several batches, and its first holders may be in any of them. So they
            # are looked up when it is a batch's greatest key, and kept while batches continue that key.
            continued = common_firsts[common_firsts["key"] == batch["key"].min()]
            greatest = batch["key"].max()
            if greatest not in common_firsts["key"][:1]:
                common_firsts = common_firsts[:0]
                if np.count_nonzero(batch["key"] == greatest) > WHOLE_KEY_ROWS:
                    common_firsts = _first_holders(keys, int(greatest), rule, job)
            known = look_up(index, batch["key"], job)
            keeping, repeating = _rank(np.concatenate([known, continued, common_firsts, batch]), rule)
            firsts.write(keeping.compress((keeping["record"] & _RECORD_MASK) >= first_new))
            repeats.write(repeating)
            job.progress(batch.nbytes * span.extent.size // keys.size)
        pieces = firsts.finish()
    return [Bucketed(pieces, repeats.pieces)]


def _first_holders(keys: SortedRows, key: int, rule: Rule, job: Job) -> np.ndarray:
    firsts = np.zeros(0, ENTRY)
    for batch in keys.unsorted_batches(key, key + 1, job.batch_bytes, whole_keys=False):
        firsts = _rank(np.concatenate([firsts, batch]), rule)[0].copy()
        job.progress(0)
    return firsts


def _rank(entries: np.ndarray, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """The entries of each key's first holders, in the order of the keys, and a REPEAT for each other."""
    ordered = in_key_order(entries).view(np.uint64).reshape(-1, 2)
    firsts, repeats = rank_holders(ordered, rule.max_line_repeats or 1)
    return firsts.ravel().view(ENTRY), repeats.ravel().view(REPEAT)
