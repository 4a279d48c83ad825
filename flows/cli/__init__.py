"""The `shardwise` command. Each command imports its own work, so that the others answer at once."""

import logging
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from ...infra.collector import collect_less_often
from ...infra.errors import ShardwiseError
from .terminal import say, show_summary, watching

app = typer.Typer(
    help="Curate text for training language models, inside a memory budget.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


Folder = Annotated[str, typer.Argument(metavar="OUT", help="An output folder.")]
StateDb = Annotated[str | None, _option("URL", "The state database. Default: SQLite in OUT.")]


@app.command()
def run(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT...", help="Files, folders or globs; local or s3://.")
    ] = None,
    output: Annotated[str | None, _option("OUT", "The output folder.", "--output", "-o")] = None,
    steps: Annotated[str | None, _option("A,B", "The steps to run. Default: exact,fuzzy.")] = None,
    recipe: Annotated[str | None, _option("NAME|FILE", "A built-in recipe, or a YAML file.")] = None,
    assignments: Annotated[
        list[str] | None, _option("STEP.OPTION=VALUE", "Set an option; repeatable. VALUE is YAML.", "--set")
    ] = None,
    text_field: Annotated[
        list[str] | None, _option("F", "Where the text is; repeatable. Default: detected.")
    ] = None,
    id_field: Annotated[str | None, _option("F", "The field that names a record. Default: id.")] = None,
    output_format: Annotated[
        str | None,
        _option("FORMAT", "jsonl, jsonl.gz, jsonl.zst or parquet. Default: parquet if all inputs are."),
    ] = None,
    memory: Annotated[
        str | None, _option("SIZE", "The budget of all processes. Default: 75% of free.")
    ] = None,
    workers: Annotated[int | None, _option("N", "Default: from the budget, the cores and the input.")] = None,
    shard_size: Annotated[str | None, _option("SIZE", "Work in one task. Default: from the input.")] = None,
    task_timeout: Annotated[
        float | None, _option("SECONDS", "Kill a task idle this long. Default: 300.")
    ] = None,
    device: Annotated[str | None, _option("auto|cpu|cuda", "Where kernels run.")] = None,
    scheduler: Annotated[str | None, _option("ADDRESS", "Use an existing Dask cluster.")] = None,
    state_db: StateDb = None,
    work_dir: Annotated[str | None, _option("DIR", "Where cached work goes. Default: in OUT.")] = None,
    forget_missing: Annotated[
        bool, typer.Option("--forget-missing", help="Drop known sources that are no longer inputs.")
    ] = False,
    trial: Annotated[
        bool, typer.Option("--trial", help="Run on a sample, show what to expect, and leave OUT alone.")
    ] = False,
    trial_size: Annotated[str | None, _option("SIZE", "The sample of a trial. Default: 8MB.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show Prefect's and Dask's logs.")] = False,
) -> None:
    """Curate INPUT into OUT. The same command resumes a run, or takes in what is new."""
    from ..recipe.loading import build_recipe
    from ..recipe.model import Recipe

    flags = {
        name: value
        for name, value in context.params.items()
        if name in Recipe.model_fields and value is not None and value is not False and value not in ((), [])
    }
    trial = trial or trial_size is not None
    settings = build_recipe(recipe, flags, assignments or [], needs_output=not trial)

    if not verbose:
        _silence_libraries()
    if trial:
        from .trial import show_trial

        return show_trial(settings, trial_size, verbose)
    from ..launch import launch

    try:
        with watching(verbose) as observer:
            manifest = launch(settings, observer, verbose)
    except KeyboardInterrupt:
        raise ShardwiseError("Stopped. Finished work is kept: the same command resumes.") from None
    return show_summary(manifest, settings)


@app.command("recipe")
def print_recipe(name: Annotated[str, typer.Argument(metavar="NAME", help="dedup, web or chat.")]) -> None:
    """Print a built-in recipe, to copy and change."""
    from ..recipe.loading import built_in_text

    sys.stdout.write(built_in_text(name))


@app.command()
def status(output: Folder, state_db: StateDb = None) -> None:
    """Show the latest run: its stages, shards, splits and deaths."""
    from .status import show_status

    show_status(output, state_db)


@app.command()
def why(
    output: Folder, id: Annotated[str, typer.Argument(metavar="ID", help="An id, or SOURCE:RECORD.")]
) -> None:
    """Show what became of a record, beside its twin."""
    from .why import show_why

    show_why(output, id)


@app.command()
def export(
    output: Folder,
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The path before .bin and .idx.")],
    to: Annotated[str, _option("megatron|fairseq", "The trainer that will read them.")],
) -> None:
    """Join the token files into DEST.bin and DEST.idx."""
    from .export import export_tokens

    say(export_tokens(output, destination, to))


@app.command()
def verify(output: Folder) -> None:
    """Check the files against the manifest."""
    from .verify import show_verification

    show_verification(output)


@app.command()
def serve(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE.yaml", help="A recipe with inputs and an output.")],
    cron: Annotated[str | None, _option("EXPR", "Also run on this schedule, such as '0 2 * * *'.")] = None,
    timezone: Annotated[str | None, _option("ZONE", "The schedule's time zone. Default: UTC.")] = None,
    host: Annotated[str | None, _option("ADDRESS", "Where the UI listens. Default: 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="The UI's port. Default: 4200.")
    ] = None,
) -> None:
    """Offer a recipe as a Prefect deployment: in the UI, by API, and on a schedule."""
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
    collect_less_often()
    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) is signal.SIG_DFL:  # Under nohup it stays ignored.
            signal.signal(name, signal.default_int_handler)
    try:
        app()
    except ShardwiseError as error:
        say(f"error: {error}", "red", stderr=True)
        sys.exit(error.exit_status)
    except OSError as error:
        say(f"error: {error}", "red", stderr=True)
        sys.exit(1)
