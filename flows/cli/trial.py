"""`shardwise run --trial`: the forecast, as a table."""

import os

from ...infra.errors import InputError
from ...infra.sizes import GB, counted, format_size, parse_size
from ..recipe.model import Recipe
from .progress import watching
from .terminal import say, show_fates


def show_trial(recipe: Recipe, size: str | None, verbose: bool) -> None:
    try:
        wanted = parse_size(size)
    except ValueError:
        wanted = 0
    if not (wanted is None or (isinstance(wanted, int) and 0 < wanted <= GB)):
        raise InputError(f"--trial-size needs a size such as 8MB, up to 1GB, not {size!r}.")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # A worker has one thread, and the forecast assumes that.
    from ..trial import run_trial

    with watching(verbose) as observer:
        observer.note("A trial: until the forecast, all figures and file names are those of the sample.")
        forecast = run_trial(recipe, wanted, observer)
    read = sum(forecast.fates.values())
    matching = [step.name for step in recipe.steps.chosen() if step.finds_duplicates]
    bounds = {}
    if matching and round(read) != forecast.sampled:
        bounds = dict.fromkeys(matching, " (at least)") | {"kept": " (at most)"}
    say(f"\nFrom a sample of {counted(forecast.sampled, 'record')}, expect about:")
    show_fates(read, forecast.fates, bounds)
    on_cpus = ", if no GPU is used" if recipe.gpu_steps() else ""
    say(f"\nTime: roughly {_duration(forecast.seconds)} with {counted(forecast.workers, 'worker')}{on_cpus}.")
    say(f"Disk: {format_size(forecast.output_bytes)} of output, {format_size(forecast.work_bytes)} of work.")
    if bounds:
        say(
            "A sample seldom holds both of two twins, so the whole input has more duplicates than this shows."
        )
    if forecast.fates["rejected"] > (limit := recipe.read.max_rejected) * read:
        say(f"More than read.max_rejected ({limit:.0%}) would be rejected, which can fail the run.", "yellow")
    if forecast.from_heads:
        say(f"{forecast.from_heads:,} of the sources must be read in order, so only the start was sampled.")
    say(f"Nothing was published. The sample's report: {forecast.report}")


def _duration(seconds: float) -> str:
    if seconds > 90 * 60:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds > 120 else f"{seconds:.0f} s"
