"""A trial: the recipe on a sample of every source, in a folder of its own, scaled up to the whole input."""

import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from ..infra.compiling import on_first_compile
from ..infra.errors import DamagedSource, InputError
from ..infra.formats.options import ReadOptions
from ..infra.output.folder import REPORT, Output
from ..infra.output.manifest import Manifest
from ..infra.shards import Job, ShardResult, Span, SpanResult, Stage, T, span_result
from ..infra.sizes import MB
from ..infra.state.history import History
from ..tasks.read.paths import partition_warnings
from ..tasks.read.sources import Source
from ..tasks.read.trial_sample import Sample, draw
from ..tasks.read.warnings import describe
from ..tasks.step import RecordStep, raw_input
from ..tasks.warm_up import warm_up
from .engine.in_process import InProcessExecutor
from .observer import Observer
from .pipeline import run_stages
from .plan import Plan, make_plan
from .recipe.model import Recipe
from .recognising import first_warnings, recognise_sources
from .run import open_run

_SAMPLE_SIZE = 8 * MB
_SAMPLE_SIZE_OF_PAGES = 16 * MB  # That is only one or two hundred web pages.
_START_UP_SECONDS = 10  # A real run first starts Prefect and Dask.
_MOST_SOURCES = 2000
_STREAMED = 128 * MB  # The most that is read of all the sources that are not seekable.


@dataclass(frozen=True)
class Forecast:
    sampled: int
    fates: dict[str, float]  # The whole input's records: kept, rejected, or by the step that removes them.
    seconds: float
    workers: int
    output_bytes: int
    work_bytes: int  # What is needed beside the output while the run lasts.
    from_heads: int  # How many sources were sampled only near their start.
    report: Path


def run_trial(recipe: Recipe, size: int | None, observer: Observer) -> Forecast:
    """Run the recipe on a sample of about `size` bytes, in this process. Only its report is left behind."""
    plan = make_plan(recipe, Output(recipe.output, recipe.work_dir))
    given = recipe.workers if recipe.scheduler else None  # A given cluster's workers use no memory here.
    workers = given or plan.budget(recipe.workers).workers
    size = size or (_SAMPLE_SIZE_OF_PAGES if raw_input(plan.steps) else _SAMPLE_SIZE // plan.effort)
    sources = recognise_sources(plan, _run_here)
    for warning in first_warnings(plan, sources) + partition_warnings(sources, recipe.inputs, _run_here):
        observer.warn(warning)
    if recipe.references:
        observer.warn("a trial leaves the references out, so a real run takes longer and removes more")
    with on_first_compile(observer.say_that_kernels_compile):
        warm_up()
    with tempfile.TemporaryDirectory(prefix="shardwise-sample-") as name:
        samples, stride = _draw(sources, recipe, Path(name), size)
        for warning in describe({sample.uri: sample.doubts for sample in samples}):
            observer.warn(warning)
        if not (weights := {str(sample.file): sample.weight * stride for sample in samples if sample.file}):
            raise InputError("The sample holds no readable record, so there is nothing to try.")
        out = Path(name, "out")
        on_samples = _recipe_for_samples(plan, list(weights), out)
        try:
            with open_run(on_samples, observer) as run:
                run.plan.sampled_formats = {str(sample.file): sample.format_name for sample in samples}
                manifest, history = run_stages(run, InProcessExecutor()), run.ledger.history()
        except InputError as error:  # The samples' files are gone by the time that the user reads it.
            message = str(error).replace("No record has it.", "No record of the trial's sample has it.")
            for sample in filter(lambda sample: sample.file, samples):
                message = message.replace(str(sample.file), f"the sample of {sample.uri}")
            raise InputError(message) from None
        fates = _fates(plan, manifest, out, weights)
        fates["rejected"] += sum(sample.rejected * sample.weight * stride for sample in samples)
        scale = sum(s.size * weights[s.uri] for s in manifest.sources) / sum(s.size for s in manifest.sources)
        working = _working_seconds(plan, manifest, history) * scale
        working += stride * sum(sample.unpacking for sample in samples)
        preparing = sum(stage.seconds or 0 for stage in history.stages if _prepares(plan, stage.name))
        work_bytes = _work_bytes(plan, Path(run.output.work), scale)
        report = Path(tempfile.mkdtemp(prefix="shardwise-trial-"), REPORT)
        shutil.copyfile(out / report.name, report)
        output_bytes = sum(entry.size for entry in manifest.files() if entry not in manifest.history)
        return Forecast(
            sampled=manifest.counts.read,
            fates=fates,
            seconds=_START_UP_SECONDS + preparing + working / workers,
            workers=workers,
            output_bytes=int(scale * output_bytes),
            work_bytes=int(work_bytes + stride * sum(sample.unpacked for sample in samples)),
            from_heads=sum(sample.from_head for sample in samples),
            report=report,
        )


def _recipe_for_samples(plan: Plan, files: list[str], output: Path) -> Recipe:
    """The user's recipe, changed to read the sample files and to use no GPU, cluster or shared state."""
    read = ReadOptions.model_validate({"max_rejected": 1, "max_depth": plan.recipe.read.max_depth})
    changes = {
        "inputs": files,
        "output": str(output),
        "output_format": plan.output_format,
        "device": "cpu",
        "references": [],
        "read": read,
        **dict.fromkeys(["scheduler", "state_db", "work_dir", "shard_size", "workers"]),
    }
    return plan.recipe.model_copy(update=changes)


def _run_here(stage: Stage[T]) -> Iterator[SpanResult[T]]:
    """Run a stage that writes no files, without the cache, since there is no output folder yet."""
    for extent in stage.extents:
        job = Job([span := Span(extent, 0, extent.length)], stage.batch_bytes, "")
        result = ShardResult.of(job, stage.work(job))
        yield span_result(span, result, result.facts[0], stage.value_type)


def _draw(readable: Sequence[Source], recipe: Recipe, folder: Path, size: int) -> tuple[list[Sample], float]:
    """Return the samples, and how many sources each stands for."""
    sources = readable[:: math.ceil(len(readable) / _MOST_SOURCES) or 1]
    total, samples = sum(source.file.size for source in sources) or 1, []
    for n, source in enumerate(sources):
        file = source.file
        # Half of the sample is divided equally between the sources, and half in proportion to their sizes.
        share = (1 / len(sources) + file.size / total) / 2
        stem = folder / f"{n + 1}-{file.uri.rpartition('/')[2].partition('.')[0][:50]}"
        reach = min(32 * MB, math.ceil(_STREAMED * share))
        try:
            samples.append(draw(source, stem, math.ceil(size * share), reach))
        except DamagedSource as error:
            if not recipe.read.skip_damaged:
                raise DamagedSource(file.uri, error.cause) from None
    return samples, len(readable) / (len(sources) or 1)


def _fates(plan: Plan, manifest: Manifest, out: Path, weights: dict[str, float]) -> dict[str, float]:
    """Estimate how many records of the whole input are kept, rejected, or removed by each step."""
    removing = [step.name for step in plan.steps if step.removes()]
    fates = dict.fromkeys([*removing, "rejected", "kept"], 0.0)
    for source in manifest.sources:
        fates["kept"] += source.counts.kept * weights[source.uri]
        fates["rejected"] += source.counts.rejected * weights[source.uri]
    for entry in manifest.removed:
        rows = pq.read_table(out / entry.path, columns=["step", "source"]).to_pydict()
        for (step, uri), count in Counter(zip(rows["step"], rows["source"], strict=True)).items():
            fates[step] += count * weights[uri]
    return fates


def _work_bytes(plan: Plan, work: Path, scale: float) -> float:
    """The size of the trial's work folder, scaled up to the whole input."""
    files = (file for file in work.glob("*/*") if not file.parent.name.startswith("report"))
    return sum(file.stat().st_size * (1 if _prepares(plan, file.parent.name) else scale) for file in files)


def _prepares(plan: Plan, stage: str) -> bool:
    """Whether it is a record step's own stage, which costs the same for the sample as for the whole input."""
    return any(isinstance(step, RecordStep) and stage.startswith(f"{step.name}-") for step in plan.steps)


def _working_seconds(plan: Plan, manifest: Manifest, history: History) -> float:
    """The part of the trial's time that grows with the input."""
    work = {stage.name: stage.seconds or 0 for stage in history.stages if not _prepares(plan, stage.name)}
    if any(isinstance(step, RecordStep) for step in plan.steps):
        # The scan's time includes loading models. Count its steps' own times, and estimate the reading.
        work["scan"] = sum(step.seconds or 0 for step in manifest.steps) + 2 * work.get("write", 0)
    return sum(seconds for stage, seconds in work.items() if stage not in ("survey", "card", "report"))
