"""Writing README.md: a header that tells `datasets` how to open the output, and a text for people.

People upload it, so it names no folder of the machine that made it, and no option that could hold a secret.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import jinja2
import yaml

from ...infra import storage
from ...infra.output.manifest import SPLITS, Manifest
from ...infra.shards import cache_key
from ...tasks.step import Step
from ..printable import code_span, one_line
from ..report import tables
from ..report.sources import SourceSummary
from ..run import Run
from .features import Features

_MOST_NAMED_FILES = 500
_MOST_NAMED_COLUMNS = 10
_LONGEST_TEXT = 300


def write_card(run: Run, manifest: Manifest, sources: SourceSummary, features: Features) -> None:
    for warning in features.warnings():
        run.observer.warn(warning)
    run.output.stage_card(render_card(manifest, run.plan.steps, sources, features))


def render_card(manifest: Manifest, steps: Sequence[Step], sources: SourceSummary, features: Features) -> str:
    text = _TEMPLATES.get_template("card.md.jinja").render(
        manifest=manifest,
        sources=sources,
        steps=itertools.zip_longest(manifest.steps, map(_options, steps), fillvalue=[]),
        tables=tables,
        features=features,
        most_columns=_MOST_NAMED_COLUMNS,
        source_name=lambda uri: _source_name(uri, sources.folder),
        tokenizer=manifest.tokenizer and _tokenizer_name(manifest.tokenizer.name),
    )
    return f"---\n{yaml.safe_dump(_header(manifest, features), sort_keys=False)}---\n\n{text}"


def _header(manifest: Manifest, features: Features) -> dict[str, Any]:
    # `datasets` keys its cache by this header alone, so the header must change whenever the data does.
    version = cache_key([[entry.path, entry.checksum] for entry in manifest.data])
    config = {"config_name": "default", "description": f"Data version {version}"}
    header: dict[str, Any] = {"configs": [config | {"data_files": list(_data_files(manifest))}]}
    return header | ({"dataset_info": {"features": features.declared}} if features.declared else {})


def _data_files(manifest: Manifest) -> Iterator[dict[str, Any]]:
    """The header's entry for each split.

    Files are listed by name, which stays right even while a run is publishing. A large output gets patterns
    instead, which keep the header short.
    """
    for split in SPLITS:
        entries = [entry for entry in manifest.data if (entry.split or SPLITS[0]) == split]
        prefix = f"{split}-" if manifest.splits else ""
        pattern = f"data/{prefix}[0-9]*-*-*.{manifest.output_format}"
        if entries and len(manifest.data) <= _MOST_NAMED_FILES:
            yield {"split": split, "path": [entry.path for entry in entries]}
        elif entries or (not manifest.data and split == SPLITS[0]):
            # An empty output needs a pattern too, or `datasets` would open the audit files instead.
            yield {"split": split, "path": pattern}


def _options(step: Step) -> list[str]:
    """The options that are safe to publish: numbers, switches, fixed choices and those open to callers."""
    shown = []
    for name, value in step.model_dump(mode="json").items():
        choices = get_args(type(step).model_fields[name].annotation)
        is_choice = any(value == choice or value in get_args(choice) for choice in choices)
        if value is not None and (name in step.caller_options or isinstance(value, int | float) or is_choice):
            shown.append(f"{name}: {value if isinstance(value, str) else json.dumps(value)}")
    return shown


def _source_name(uri: str, folder: str) -> str:
    """A source's path below `folder`, which holds all sources. If they share none, its last two parts."""
    if storage.scheme_of(uri) == "hf":
        return uri
    if folder.endswith("://") or folder in ("", "/"):
        return "/".join(uri.split("/")[-2:])
    return uri.removeprefix(folder)


def _tokenizer_name(given: str) -> str:
    if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", given):  # It may be a name on the hub.
        return given
    return given.removesuffix("/tokenizer.json").rstrip("/").rpartition("/")[2]


def _code(text: str) -> str:
    """A Markdown code span that shows any text as it is, on one line, and may stand in a table."""
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
    return code_span(one_line(text).replace("\\|", r"\x5c|").replace("|", r"\|"))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    finalize=lambda value: f"{value:,}" if type(value) is int else value,
)
_TEMPLATES.filters.update(code=_code)
