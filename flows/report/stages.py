"""The table of a run's stages, which both the report and `shardwise status` show."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...infra.sizes import format_size
from ...infra.state.history import History

STAGE_HEADINGS = ["stage", "shards done", "left", "splits", "deaths", "work", "task seconds", "peak memory"]


def stage_rows(history: History) -> Iterator[tuple[object, ...]]:
    shards: dict[str, Counter[str]] = defaultdict(Counter)
    for stage, status, count, _ in history.stages:
        shards[stage][status] = count
    bytes_done = {stage: size for stage, status, _, size in history.stages if status == "done"}
    deaths = Counter(trouble.stage for trouble in history.troubles if trouble.outcome == "died")
    seconds = {stage: f"{total or 0:.1f}" for stage, total, _ in history.usage}
    peaks = {stage: format_size(peak) for stage, _, peak in history.usage if peak}
    for stage, count in shards.items():
        left = count["pending"] + count["running"] + count["failed"]
        usage = format_size(bytes_done.get(stage, 0)), seconds.get(stage, ""), peaks.get(stage, "")
        yield stage, count["done"], left, count["split"], deaths[stage], *usage
