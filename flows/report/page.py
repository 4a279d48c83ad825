"""report.html: one page with no script and nothing to fetch, whose size does not depend on the corpus."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ...infra.output.manifest import Manifest
from ...infra.sizes import format_size
from ...infra.state.history import History
from ...tasks.report.statistics import LENGTH_BINS, SCORE_BINS
from ..cli.status import STAGE_HEADINGS, stage_rows
from .markup import Html, bar, histogram, table, tag

_SOURCES = 30
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)

Shown = dict[str, Any]
Shorten = Callable[[str], str]


def render(
    manifest: Manifest,
    fates: Mapping[str, Counter[str]],
    warnings: Sequence[str],
    digest: Any,
    history: History | None,
) -> str:
    paths = [source.uri.split("/")[:-1] for source in manifest.sources]
    folder = "/".join(os.path.commonprefix(paths))  # noqa: RUF071

    def short(text: str) -> str:
        return text.removeprefix(folder and f"{folder}/")[:500]

    counts, size = manifest.counts, format_size(sum(source.size for source in manifest.sources))
    sources = f"{len(manifest.sources):,} source{'s' * (len(manifest.sources) != 1)}"
    body = [
        tag("h1", "Shardwise report"),
        tag(
            "p",
            tag("b", f"{counts.kept:,} of {counts.read:,} records kept ({_share(counts.kept, counts.read)})"),
            f" from {sources} of {size}; {counts.removed:,} removed, {counts.rejected:,} rejected.",
        ),
        [tag("p", short(warning), class_="warning") for warning in warnings],
        _section("Funnel", _funnel(manifest)),
        _section("Sources", _sources(manifest, fates, short)),
        _from_digest(digest, short) if digest else None,
        _section("Stages", _stages(manifest, history)),
        _section(
            "Steps",
            tag(
                "pre",
                yaml.safe_dump(manifest.recipe["steps"], default_flow_style=None, sort_keys=False)[:20_000],
            ),
        ),
    ]
    style = Html(Path(__file__).with_name("report.css").read_text())
    head = tag("head", _HEAD, tag("title", "Shardwise report"), tag("style", style))
    return "<!doctype html>\n" + tag("html", head, tag("body", body), lang="en") + "\n"


def _section(title: str, *content: object) -> Html | None:
    return tag("section", tag("h2", title), *content) if any(content) else None


def _share(part: int, whole: int) -> str:
    return f"{part / (whole or 1):.1%}"


def _funnel(manifest: Manifest) -> Html:
    read = left = manifest.counts.read
    rows: list[list[object]] = [["read", bar(read, kept=read), read, "", "", ""]]
    losses: list[tuple[str, int, dict[str, int]]] = (
        [("rejected", manifest.counts.rejected, {})] if manifest.counts.rejected else []
    )
    for name, lost, tally in losses + [(step.name, step.removed, step.tally) for step in manifest.steps]:
        left -= lost
        notes = tag(
            "small",
            "; ".join(
                f"{count:,} {what}" for what, count in sorted(tally.items(), key=lambda t: t[0] != "changed")
            ),
        )
        rows.append([name, bar(read, kept=left, removed=lost), left, lost, _share(lost, read), notes])
    return table(["", "", "left", "lost", "of all", ""], rows, right=[2, 3, 4])


def _sources(manifest: Manifest, fates: Mapping[str, Counter[str]], short: Shorten) -> list[Html]:
    worst = sorted(manifest.sources, key=lambda s: s.counts.kept / s.counts.read if s.counts.read else 1)
    rows = []
    for source in worst[:_SOURCES]:
        read, kept = source.counts.read, source.counts.kept
        lost = [f"{name} {count:,}" for name, count in fates[source.uri].most_common() if name != "kept"]
        why = tag("small", f"damaged: {source.damaged}" if source.damaged else ", ".join(lost))
        rows.append(
            [short(source.uri), bar(read, kept=kept, removed=read - kept), read, _share(kept, read), why]
        )
    more = f"These lost the most. The manifest lists the other {len(worst) - _SOURCES:,}."
    listing = table(["source", "", "read", "kept", "lost to"], rows, right=[2, 3])
    return [listing, tag("p", more)] if len(worst) > _SOURCES else [listing]


def _from_digest(digest: dict[str, Any], short: Shorten) -> list[Html | None]:
    kept, removed = digest["lengths"]
    lengths = [_rounded(2 ** (n / 2)) for n in range(LENGTH_BINS + 1)]
    scores = [f"{n / SCORE_BINS:.2f}" for n in range(SCORE_BINS + 1)]
    charts = [
        histogram(
            "Characters in a record, kept (blue) and removed (orange)", lengths, kept=kept, removed=removed
        )
    ]
    for name, counts in digest["scores"].items():
        charts.append(
            histogram(f"Similarity to the twin, of records that {name} removed", scores, removed=counts)
        )
    chosen = "Sources that this run read were preferred. " * (not digest["all_at_hand"])
    advice = f"{chosen}If these are not duplicates to you, raise the threshold. Differences are marked."
    others = f"{digest['other_causes']:,} more records had rarer reasons; see removed/ and rejected/."
    return [
        _section("Length and similarity", tag("div", charts, class_="columns") if any(charts) else None),
        *(
            _section(
                f"The weakest duplicates: {name}", tag("p", advice), [_pair(pair, short) for pair in pairs]
            )
            for name, pairs in digest["pairs"].items()
        ),
        _section(
            "Examples for each reason",
            [_cause(cause, short, len(digest["causes"]) < 3) for cause in digest["causes"]],
            tag("p", others) if digest["other_causes"] else None,
        ),
        _section(
            "The most copied records",
            [
                _record(shown, short, f"{shown['copies']:,} removed as its copies")
                for shown in digest["copied"]
            ],
        ),
    ]


def _rounded(number: float) -> str:
    scale, unit = next((s, u) for s, u in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")) if number >= s)
    return f"{number / scale:.{int(number < 10 * scale and scale > 1)}f}{unit}"


def _record(shown: Shown, short: Shorten, remark: str, text: object = None) -> Html:
    place = f"{shown['source']}:{shown['record']}"
    unnamed = shown["id"].endswith(f":{shown['record']}") or place.startswith(shown["id"])
    name = short(place) if unnamed else f"{shown['id']} ({short(place)})"
    if not (text := text or shown["text"]):
        absent = "Not read for this report: `shardwise why` shows it."
        text = tag("i", absent if shown["text"] is None else "No text.")
    return tag(
        "div", tag("small", tag("b", remark), " ", name), tag("pre", text, dir="auto"), class_="record"
    )


def _cause(cause: dict[str, Any], short: Shorten, is_open: bool) -> Html:
    def remark(shown: Shown) -> str:
        detail = shown.get("reason", "").removeprefix(cause["reason"])[:500]
        return detail if shown.get("score") is None else f"{detail} measured {round(shown['score'], 3):,g}"

    title = tag("summary", tag("b", cause["count"]), f" {cause['step']}: {cause['reason']}")
    examples = [_record(shown, short, remark(shown)) for shown in cause["examples"]]
    return tag("details", title, examples, **({"open": ""} if is_open else {}))


def _pair(pair: dict[str, Any], short: Shorten) -> Html:
    sides = []
    for n, (remark, mark) in enumerate([("twin", "del"), (f"removed at {pair['score']:.3f}", "ins")]):
        runs = [run[n] if run[0] == run[1] else tag(mark, run[n]) for run in pair["runs"] or [] if run[n]]
        sides.append(_record(pair["sides"][n], short, remark, runs))
    return tag("div", sides, class_="columns")


def _stages(manifest: Manifest, history: History | None) -> list[Html | None]:
    run, rows = manifest.run, stage_rows(history) if history else []
    budget = f" within a budget of {format_size(history.runs[-1].memory)}" if history else ""
    timed = [f"{step.name} {step.seconds:.1f} s" for step in manifest.steps if step.seconds is not None]
    return [
        tag(
            "p",
            f"This run took {run.seconds:,.0f} s{budget}, scanning {format_size(run.bytes_scanned)}. "
            "Work that it found in the cache is not listed.",
        ),
        table(STAGE_HEADINGS, rows, right=range(1, len(STAGE_HEADINGS))) if rows else None,
        tag("p", f"Inside the scan, over all runs: {', '.join(timed)}.") if timed else None,
    ]
