"""The stages of the `semantic` step: embed → cluster → compare → settle."""

from collections.abc import Sequence

from ..infra.errors import InputError
from ..tasks.match.files import Duplicates
from ..tasks.read.sources import Source
from ..tasks.scan.corpus import Corpus
from ..tasks.steps.semantic.cluster import centroids_stage, list_stage
from ..tasks.steps.semantic.embed import Embed, embed_stage, embedded, source_keys
from ..tasks.steps.semantic.model import find_model
from ..tasks.steps.semantic.ready import FIELDS_SHOWN, ReadyVectors, width_stage
from ..tasks.steps.semantic.search import Search, verdict_key
from ..tasks.steps.semantic.settle import settle_stage, verdicts_stage
from ..tasks.steps.semantic.step import Semantic
from .engine.loop import ShardLoop
from .run import Run


def ready_vectors(run: Run, loop: ShardLoop, sources: Sequence[Source]) -> ReadyVectors | None:
    """What the scan is to take from `embedding_field`. The first source with vectors sets their length."""
    step = run.recipe.steps.semantic
    if not (step and step.embedding_field):
        return None
    fields: dict[str, None] = {}
    for group in (sources[:1], sources[1:]):
        for piece in loop.run(width_stage(group, step.embedding_field)):
            if "width" in piece.facts:
                return ReadyVectors(step.embedding_field, piece.facts["width"])
            fields |= dict.fromkeys(piece.facts.get("fields", ()))
    if fields:
        raise InputError(
            f"semantic.embedding_field: no source begins with a list of numbers in {step.embedding_field!r}. "
            f"The fields are {', '.join(map(repr, list(fields)[:FIELDS_SHOWN]))}."
        )
    return ReadyVectors(step.embedding_field, 1)  # there are no records


def match_meanings(
    run: Run,
    loop: ShardLoop,
    step: Semantic,
    corpus: Corpus,
    earlier: Sequence[Duplicates],
    given: ReadyVectors | None,
) -> Duplicates:
    if given:
        keys, vectors = source_keys(corpus, earlier, given), corpus.vectors(given.width)
    else:
        embed = Embed(corpus, earlier, find_model(step.model), step.windows, run.recipe.text_field)
        keys = source_keys(corpus, earlier, embed.identity)
        pieces = loop.run(embed_stage(embed, keys))
        vectors = embedded(pieces)
        if unread := sum(piece.facts["unread"] for piece in pieces):
            run.observer.warn(
                f"semantic left {unread:,} of the texts alone, which are empty or in a script that "
                f"{step.model} cannot read; see --set semantic.model"
            )

    def judged(sources: int) -> Duplicates | None:
        found = loop.cache.find(verdicts_stage(verdict_key(step, keys[:sources])))
        return Duplicates(step, found[0]) if found else None

    if whole := judged(len(keys)):
        return whole
    # New records would move the centroids, and could so change what was published. Those verdicts stand.
    published = {entry.uri for entry in run.output.manifest.sources} if run.output.manifest else set()
    known = sum(source.uri in published for source in corpus.sources)
    settled = judged(known) if known else None
    first_new = int(corpus.bounds[known]) if settled else 0

    key = verdict_key(step, keys)
    search = Search(step, corpus, earlier, vectors, key, run.budget.array_bytes, settled, first_new)
    (centroids,) = loop.run(centroids_stage(search))
    (listed,) = loop.run(list_stage(search, centroids))
    (verdicts,) = loop.run(settle_stage(search, listed))
    return Duplicates(step, verdicts)
