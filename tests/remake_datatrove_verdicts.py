"""Writes datatrove's verdicts on the pages of quality_pages.py. It runs in datatrove's own environment.

tasks/steps/test_quality_beside_datatrove.py says how to run it.
"""

import csv
import importlib.metadata
from collections.abc import Sequence

from datatrove.data import Document
from datatrove.pipeline import filters
from datatrove.pipeline.filters.base_filter import BaseFilter
from quality_pages import VERDICTS_FILE, all_pages, checksum, kept_verdict

VERSION = "0.10.1"


def verdict(chain: Sequence[BaseFilter], page: str) -> str:
    """The reason of the first filter that removes the page, or else how the page is kept."""
    document = Document(page, "page")
    for step in chain:
        if (result := step.filter(document)) is not True:
            _, reason = result
            return reason
    return kept_verdict(page, document.text)


def main() -> None:
    if (installed := importlib.metadata.version("datatrove")) != VERSION:
        raise SystemExit(f"The verdicts must come from datatrove {VERSION}, but this is {installed}.")
    rule_sets = {
        "gopher_repetition": filters.GopherRepetitionFilter(),
        "gopher_quality": filters.GopherQualityFilter(),
        "c4": filters.C4QualityFilter(filter_no_terminal_punct=False),  # As in FineWeb's pipeline.
        "fineweb": filters.FineWebQualityFilter(),
    }
    chains = {name: [step] for name, step in rule_sets.items()}
    chains["c4_punctuated"] = [filters.C4QualityFilter(filter_no_terminal_punct=True)]
    chains["all"] = list(rule_sets.values())
    with VERDICTS_FILE.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["page", "checksum", *chains])
        for name, page in all_pages().items():
            writer.writerow([name, checksum(page), *(verdict(chain, page) for chain in chains.values())])


if __name__ == "__main__":
    main()
