"""The `shardwise` command. Each command imports its own work, so that the others answer at once."""

# Typer declares options by calls in default values.
# ruff: noqa: B008

import atexit
import gc
import io
import logging
import os
import signal
import sys
import warnings
from typing import Any

import typer

from ...infra.errors import ShardwiseError
from ...infra.heap import collect_less_often
from .listing import steps_and_recipes
from .terminal import say, show_summary

app = typer.Typer(
    help="Curate text for training language models, inside a memory budget.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _argument(metavar: str, help: str, default: Any = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=help)


def _option(metavar: str, help: str, *names: str, default: Any = None, **limits: Any) -> Any:
    return typer.Option(default, *names, metavar=metavar, help=help, show_default=False, **limits)


_FOLDER = _argument("OUT", "An output folder.")
_STATE_DB = _option("URL", "The state database. Default: SQLite in OUT.")


@app.command(epilog=steps_and_recipes())
def run(
    context: typer.Context,
    inputs: list[str] | None = _argument(
        "INPUT", "Files, folders or globs: local, or addresses such as s3://, hf:// and https://.", None
    ),
    output: str | None = _option("OUT", "The output folder.", "--output", "-o"),
    steps: str | None = _option("A,B", "The steps to run. Default: exact,fuzzy."),
    recipe: str | None = _option("NAME|FILE", "A built-in recipe, or a YAML file."),
    assignments: list[str] | None = _option(
        "STEP.OPTION=VALUE", "Set an option; repeatable. VALUE is YAML.", "--set"
    ),
    references: list[str] | None = _option(
        "PATH", "Files or an output whose duplicates are removed from INPUT; repeatable.", "--reference"
    ),
    text_field: list[str] | None = _option("F", "Where the text is; repeatable. Default: detected."),
    id_field: str | None = _option("F", "The field that names a record. Default: id."),
    output_format: str | None = _option(
        "FORMAT", "jsonl, jsonl.gz, jsonl.zst or parquet. Default: parquet if all inputs are."
    ),
    memory: str | None = _option("SIZE", "The budget of all processes. Default: 75% of free."),
    workers: int | None = _option("N", "Default: from the budget, the cores and the input."),
    shard_size: str | None = _option("SIZE", "Work in one task. Default: from the input."),
    task_timeout: float | None = _option("SECONDS", "Kill a task idle this long. Default: 300."),
    device: str | None = _option("auto|cpu|cuda", "Where kernels run."),
    scheduler: str | None = _option("ADDRESS", "Use an existing Dask cluster."),
    state_db: str | None = _STATE_DB,
    work_dir: str | None = _option("DIR", "Where cached work goes. Default: in OUT."),
    keep_missing: bool = _option("", "Keep what was published of sources that are gone.", "--keep-missing"),
    forget_missing: bool = _option("", "Drop known sources that are no longer inputs.", "--forget-missing"),
    trial: bool = _option("", "Run on a sample, show what to expect, and leave OUT alone.", "--trial"),
    trial_size: str | None = _option("SIZE", "The sample of a trial. Default: 8MB."),
    verbose: bool = _option("", "Show Prefect's and Dask's logs.", "--verbose", "-v", default=False),
) -> None:
    """Curate INPUT into OUT. The same command resumes a run, or takes in what is new."""
    from ..recipe.loading import build_recipe
    from ..recipe.model import Recipe

    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    flags = {
        name: value for name, value in given.items() if name in Recipe.model_fields and value is not False
    }
    trial = trial or trial_size is not None
    settings = build_recipe(recipe, flags, assignments or [], needs_output=not trial)

    if not verbose:
        _silence_libraries()
    if trial:
        from .trial import show_trial

        return show_trial(settings, trial_size, verbose)
    from ..launch import launch
    from .progress import watching

    try:
        with watching(verbose) as observer:
            manifest = launch(settings, observer, verbose)
    except KeyboardInterrupt:
        raise ShardwiseError("Stopped. Finished work is kept: the same command resumes.") from None
    return show_summary(manifest, settings)


@app.command("recipe")
def print_recipe(name: str = _argument("NAME", "dedup, web, crawl, chat or sft.")) -> None:
    """Print a built-in recipe, to copy and change."""
    from ..recipe.loading import built_in_text

    sys.stdout.write(built_in_text(name))


@app.command()
def status(output: str = _FOLDER, state_db: str | None = _STATE_DB) -> None:
    """Show the latest run: its stages, shards, splits and deaths."""
    from .status import show_status

    show_status(output, state_db)


@app.command()
def log(output: str = _FOLDER) -> None:
    """Show what each run added, dropped and changed."""
    from .log import show_log

    show_log(output)


@app.command()
def why(output: str = _FOLDER, id: str = _argument("ID", "An id, SOURCE:RECORD or a URL.")) -> None:
    """Show what became of a record, beside its twin."""
    from .why import show_why

    show_why(output, id)


@app.command()
def remove(
    output: str = _FOLDER,
    ids: list[str] | None = _argument("ID", "Ids, SOURCE:RECORD or URLs.", None),
    list_file: str | None = _option("FILE", "A file with one of those on each line.", "--from"),
    threshold: float | None = _option(
        "X", "The similarity that makes a copy. Default: that of fuzzy, or 0.8.", min=0.2, max=1
    ),
) -> None:
    """Take records down for good, with their present and future copies."""
    from .remove import remove_records

    remove_records(output, ids or [], list_file, threshold)


@app.command()
def export(
    output: str = _FOLDER,
    destination: str = _argument("DEST", "The path before .bin and .idx."),
    to: str = _option("megatron|fairseq", "The trainer that will read them.", default=...),
    split: str | None = _option("NAME", "train, validation or test. Without it, all records are exported."),
) -> None:
    """Join the token files into DEST.bin and DEST.idx."""
    from .export import export_tokens

    say(export_tokens(output, destination, to, split))


@app.command()
def verify(output: str = _FOLDER) -> None:
    """Check the files against the manifest."""
    from .verify import show_verification

    show_verification(output)


@app.command()
def serve(
    recipe: str = _argument("RECIPE.yaml", "A recipe with inputs and an output."),
    cron: str | None = _option("EXPR", "Also run on this schedule, such as '0 2 * * *'."),
    timezone: str | None = _option("ZONE", "The schedule's time zone. Default: UTC."),
    host: str | None = _option("ADDRESS", "Where the UI listens. Default: 127.0.0.1."),
    port: int | None = _option("N", "The UI's port. Default: 4200.", min=0, max=65535),
) -> None:
    """Offer a recipe as a Prefect deployment: in the UI, by API, and on a schedule."""
    from ...infra.cluster.services import NO_TELEMETRY

    os.environ.update(NO_TELEMETRY)  # Prefect reads its settings when it is imported.
    from ..serving.serve import serve

    serve(recipe, cron, timezone, host, port)


def _silence_libraries() -> None:
    # This silences only the console. A Prefect server still gets the run's logs.
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    for name in ("distributed", "tornado", "asyncio"):
        logging.getLogger(name).disabled = True
    logging.getLogger("shardwise").addHandler(logging.NullHandler())
    os.environ["DASK_LOGGING__DISTRIBUTED"] = "critical"
    warnings.simplefilter("ignore")


def main() -> None:
    atexit.register(gc.freeze)  # Python would otherwise spend most of a second on collections as it exits.
    collect_less_often()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a busy thread for each core.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A locale may lack the letters of an id or a text.
        sys.stdout.reconfigure(errors="backslashreplace")
    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) is signal.SIG_DFL:  # Under nohup it stays ignored.
            signal.signal(name, signal.default_int_handler)
    try:
        app()
    except (ShardwiseError, OSError) as error:
        say(f"error: {error}", "red", stderr=True)
        sys.exit(error.exit_status if isinstance(error, ShardwiseError) else 1)
