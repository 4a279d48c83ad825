"""A trial: the recipe on a sample of every source, in a folder of its own, scaled up to the whole input."""

import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
from pydantic import TypeAdapter, ValidationError

from ..infra.budget import plan_budget
from ..infra.errors import DamagedSource, InputError
from ..infra.formats.options import ReadOptions
from ..infra.output.folder import REPORT, Output
from ..infra.output.manifest import Manifest
from ..infra.sizes import MB, Size, format_size
from ..infra.state import database
from ..infra.state.history import read_history
from ..tasks.read.sources import Source
from ..tasks.read.trial_sample import Sample, draw
from ..tasks.step import RecordStep
from ..tasks.steps import REMOVING
from .cli.terminal import say, show_table, watching
from .plan import Plan, make_plan
from .recipe.model import Recipe
from .run import execute

_SIZE, _LARGEST = 8 * MB, 1000 * MB
_MOST_SOURCES = 2000
_STREAMED = 128 * MB  # of all the sources that must be read from their start


@dataclass(frozen=True)
class Forecast:
    sampled: int
    fates: dict[str, float]  # records of the whole input: kept, rejected, or by the step that removes them
    seconds: float
    workers: int
    output_bytes: int
    work_bytes: int  # needed beside the output while the run lasts
    from_heads: int  # sources that were sampled only near their start
    report: Path


def run_trial(recipe: Recipe, size: int, run: Callable[[Recipe], Manifest]) -> Forecast:
    """Only lists and reads the recipe's inputs. Of its own folder, it leaves just the report."""
    plan = make_plan(recipe, Output(recipe.output, recipe.work_dir))
    work, resident = plan.size * recipe.steps.effort(), recipe.steps.resident()
    given = recipe.workers if recipe.scheduler else None  # a given cluster's take no memory here
    workers = given or plan_budget(recipe.memory, recipe.workers, recipe.shard_size, work, resident).workers
    with tempfile.TemporaryDirectory(prefix="shardwise-sample-") as name:
        samples, stride = _draw(plan, recipe, Path(name), size)
        if not (weights := {str(sample.file): sample.weight * stride for sample in samples if sample.file}):
            raise InputError("The sample holds no readable record, so there is nothing to try.")
        out = Path(name, "out")
        own = {
            "inputs": list(weights),
            "output": str(out),
            "output_format": plan.output_format(recipe.output_format),
            "read": ReadOptions.model_validate({"max_rejected": 1, "max_depth": recipe.read.max_depth}),
            **dict.fromkeys(["scheduler", "state_db", "work_dir", "shard_size", "workers"]),
        }
        try:
            manifest = run(recipe.model_copy(update=own))
        except InputError as error:
            raise InputError(_naming_sources(str(error), samples)) from None
        fates = _fates(manifest, out, weights)
        fates["rejected"] += sum(sample.rejected * sample.weight * stride for sample in samples)
        scale = sum(s.size * weights[s.uri] for s in manifest.sources) / sum(s.size for s in manifest.sources)
        working, fixed = _seconds(recipe, manifest, out)
        working = working * scale + stride * sum(sample.unpacking for sample in samples)
        report = Path(tempfile.mkdtemp(prefix="shardwise-trial-"), REPORT)
        shutil.copyfile(out / report.name, report)
        return Forecast(
            manifest.counts.read,
            fates,
            fixed + working / workers,
            workers,
            int(scale * sum(entry.size for entry in manifest.files())),
            int(scale * _work_bytes(out) + stride * sum(sample.unpacked for sample in samples)),
            sum(sample.from_head for sample in samples),
            report,
        )


def _draw(plan: Plan, recipe: Recipe, folder: Path, size: int) -> tuple[list[Sample], float]:
    """Also how many sources each stands for. Half of `size` is shared equally, so that small ones show."""
    readable = [file for file in plan.files if file.uri in plan.formats]
    files = readable[:: math.ceil(len(readable) / _MOST_SOURCES) or 1]
    total, samples = sum(file.size for file in files) or 1, []
    for n, file in enumerate(files):
        share = (1 / len(files) + file.size / total) / 2
        source = Source(file, plan.formats[file.uri], recipe.read)
        stem = folder / f"{n + 1}-{file.uri.rpartition('/')[2].partition('.')[0][:50]}"
        reach = min(32 * MB, math.ceil(_STREAMED * share))
        try:
            samples.append(draw(source, stem, math.ceil(size * share), reach))
        except DamagedSource as error:
            if not recipe.read.skip_damaged:
                raise DamagedSource(file.uri, error.cause) from None
    return samples, len(readable) / (len(files) or 1)


def _naming_sources(message: str, samples: list[Sample]) -> str:
    """The samples' files are gone by the time that an error is read."""
    for sample in samples:
        if sample.file:
            message = message.replace(str(sample.file), f"the sample of {sample.uri}")
    return message


def _fates(manifest: Manifest, out: Path, weights: dict[str, float]) -> dict[str, float]:
    removing = [step.name for step in manifest.steps if step.name in REMOVING]
    fates = dict.fromkeys([*removing, "rejected", "kept"], 0.0)
    for source in manifest.sources:
        fates["kept"] += source.counts.kept * weights[source.uri]
        fates["rejected"] += source.counts.rejected * weights[source.uri]
    for entry in manifest.removed:
        rows = pq.read_table(out / entry.path, columns=["step", "source"]).to_pydict()
        for (step, uri), count in Counter(zip(rows["step"], rows["source"], strict=True)).items():
            fates[step] += count * weights[uri]
    return fates


def _seconds(recipe: Recipe, manifest: Manifest, out: Path) -> tuple[float, float]:
    """The trial's time in two parts: what grows with the input, and what does not."""
    output = Output(str(out))
    with database.connect(output, None) as engine:
        history = read_history(engine, database.owner(output, None))
    assert history is not None
    tasks = Counter[str]()
    for stage, _, count, _ in history.stages:
        tasks[stage] += count
    taken = {stage: seconds for stage, seconds, _ in history.usage if seconds}
    # The quickest task did next to nothing but be a task.
    overhead = min(seconds / tasks[stage] for stage, seconds in taken.items())
    work = {stage: seconds - overhead * tasks[stage] for stage, seconds in taken.items()}
    if any(isinstance(step, RecordStep) for step in recipe.steps.chosen()):
        # Such a scan starts by loading models. Its steps time themselves, and reading is much like writing.
        work["scan"] = sum(step.seconds or 0 for step in manifest.steps) + 2 * work.get("write", 0)
    working = sum(seconds for stage, seconds in work.items() if stage not in ("survey", "report"))
    return working, max(0, manifest.run.seconds - working)


def _work_bytes(out: Path) -> int:
    files = Path(Output(str(out)).work).glob("*/*")
    return sum(file.stat().st_size for file in files if not file.parent.name.startswith("report"))


def show_trial(recipe: Recipe, size: str | None, verbose: bool) -> None:
    try:
        wanted = TypeAdapter(Size).validate_python(size or _SIZE // recipe.steps.effort())
    except ValidationError:
        wanted = 0
    if not 0 < wanted <= _LARGEST:
        raise InputError(
            f"--trial-size needs a size such as 8MB, up to {format_size(_LARGEST)}, not {size!r}."
        )
    with watching(verbose) as observer:
        observer.note("A trial: until the forecast, all figures and file names are those of the sample.")
        forecast = run_trial(recipe, wanted, lambda sampled: execute(sampled, observer, verbose))
    matching = [step.name for step in recipe.steps.chosen() if step.name in ("exact", "fuzzy", "semantic")]
    read = sum(forecast.fates.values())
    whole = round(read) == forecast.sampled
    rows: list[tuple[object, ...]] = [("read", round(read), "")]
    for fate, count in forecast.fates.items():
        label = fate if fate in ("kept", "rejected") else f"removed by {fate}"
        bound = " (at least)" if fate in matching else " (at most)" if fate == "kept" and matching else ""
        rows.append((label + bound * (not whole), round(count), f"{count / (read or 1):.1%}"))
    say(f"\nFrom a sample of {forecast.sampled:,} records, expect about:")
    show_table(["", "records", "share"], rows, [1, 2])
    minutes = forecast.seconds / 60
    time = (
        f"{minutes / 60:.1f} h"
        if minutes > 90
        else f"{minutes:.0f} min"
        if minutes > 2
        else f"{forecast.seconds:.0f} s"
    )
    say(f"\nTime: roughly {time} with {forecast.workers} worker{'s' * (forecast.workers != 1)}.")
    say(f"Disk: {format_size(forecast.output_bytes)} of output, {format_size(forecast.work_bytes)} of work.")
    if matching and not whole:
        say(
            "A sample seldom holds both of two twins, so the whole input has more duplicates than this shows."
        )
    if forecast.fates["rejected"] > (limit := recipe.read.max_rejected) * read:
        say(f"More than read.max_rejected ({limit:.0%}) would be rejected, which can fail the run.", "yellow")
    if forecast.from_heads:
        say(f"{forecast.from_heads:,} of the sources must be read in order, so only the start was sampled.")
    say(f"Nothing was published. The sample's report: {forecast.report}")
