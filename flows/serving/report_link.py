"""The link from a run's page in the Prefect UI to its report."""

from prefect.artifacts import create_markdown_artifact
from prefect.settings import get_current_settings

from ...infra import storage
from ...infra.cluster.prefect_internals import has_page
from ...infra.cluster.ui_reports import register
from ...infra.output.folder import REPORT
from ..observer import Observer
from .description import code


def link_report(output: str, key: str, observer: Observer) -> None:
    """Only a server that `shardwise serve` started can show a report. On any other, the page names the file.

    The report is not copied to the server, where its quotations would outlast the records that they are from.
    """
    report = storage.join(output, REPORT)
    if (path := register(report)) and has_page(path):
        # This link has no host, so it holds under any name of the server. The log needs a full address.
        text = f"[Open the report]({path})\n\nIt is that of the latest run that changed {code(output)}."
        create_markdown_artifact(text, key, "A link to the report")
        observer.note(
            f"The report: {str(get_current_settings().api.url).rstrip('/').removesuffix('/api')}{path}"
        )
    else:
        text = f"The report is {code(report)}. This server cannot show it."
        create_markdown_artifact(text, key, "Where the report is")
