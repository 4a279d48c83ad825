"""report.html: one page with no script and nothing to fetch, whose size does not depend on the corpus."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

import jinja2
import yaml

from ...infra.output.manifest import Manifest
from ...infra.sizes import format_size
from ...infra.state.history import History
from ...tasks.report.statistics import Statistics
from ..printable import printable
from . import charts, stages

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: f"{value:,}" if type(value) is int else value,
)
_TEMPLATES.globals.update(charts=charts, stages=stages)
_TEMPLATES.filters.update(size=format_size, share_of=lambda part, whole: f"{part / (whole or 1):.1%}")


def render(
    manifest: Manifest,
    fates: Mapping[str, Counter[str]],
    warnings: Sequence[str],
    stats: Statistics | None,
    history: History | None,
) -> str:
    folder = "/".join(os.path.commonprefix([s.uri.split("/")[:-1] for s in manifest.sources]))  # noqa: RUF071
    page = _TEMPLATES.get_template("report.html.jinja").render(
        manifest=manifest,
        fates=fates,
        warnings=warnings,
        stats=stats,
        history=history,
        worst=sorted(manifest.sources, key=lambda s: s.counts.kept / s.counts.read if s.counts.read else 1),
        steps_yaml=yaml.safe_dump(manifest.recipe["steps"], default_flow_style=None, sort_keys=False),
        relative=lambda text: text.removeprefix(folder and f"{folder}/")[:500],
    )
    # Applying this to the whole page means that no value in the template can be missed.
    return printable(page.replace("\r\n", "\n"))
