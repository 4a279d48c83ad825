"""The order of the stages of a matching step, which judge only the records that no earlier run has."""

from ..scan.corpus import Corpus
from ..scan.decisions import Decisions
from ..scan.layers import Layer, results_of
from ..sort.runs import SortedRows
from ..step import RunContext
from .band import sorted_keys
from .banding import Banding
from .bucket import SlotNumbers, bucket_stage
from .history import History
from .index import first_members, index_stage, keys_of_index, with_fewer_layers
from .keep_first import KeepFirst
from .links import CANDIDATE, LINK
from .match import Match
from .settle import settle_stage
from .verify import similar_links

_STAGES = "band", "merge", "bucket", "pair", "verify", "settle", "index"


def find_duplicates(
    name: str,
    reason: str,
    banding: Banding,
    corpus: Corpus,
    context: RunContext,
    rule: type[KeepFirst] = KeepFirst,
) -> Decisions:
    """Reuse what earlier runs have settled, judge the other records, and add the kept ones to the index."""
    history = History(name, banding, corpus, context)
    decisions, index = history.decisions, history.index

    # References and archived sources get layers of their own, which outlast any change to the inputs.
    border = max(history.settled, corpus.first_judged)
    for new in filter(None, [range(history.settled, border), range(border, len(corpus))]):
        match = Match(name, corpus, new, history.stored.key(new), context.budget, banding)
        index = with_fewer_layers(index, match, history.stored, first_members, context)
        keys = sorted_keys(match, context)
        settled = history.finished_pass(new) or _settle(match, keys, keys_of_index(index), rule, context)
        decisions = [*decisions, settled]
        index = [*index, Layer(new, context.run(index_stage(match, keys, first_members, settled.results)))]
    context.discard([f"{name}-{stage}" for stage in _STAGES], keep=results_of([*decisions, *index]))
    return Decisions(name, reason, results_of(decisions))


def _settle(
    match: Match, keys: SortedRows, index: SortedRows, rule: type[KeepFirst], context: RunContext
) -> Layer:
    if match.records.stop <= match.corpus.first_judged:
        # No reference is removed for being like another, since a record may be like only the second.
        return Layer(match.records, context.run(settle_stage(match, SortedRows(LINK), SlotNumbers([]), rule)))
    bucketed = context.run(bucket_stage(match, keys, index))
    candidates = SortedRows.of(CANDIDATE, bucketed, lambda value: value.candidates)
    links = similar_links(match, candidates, context)
    links += SortedRows.of(LINK, bucketed, lambda value: value.members)
    stage = settle_stage(match, match.merged(links, links.size, context), SlotNumbers(bucketed), rule)
    return Layer(match.records, context.run(stage))
