"""The recipe `crawl` beside datatrove's FineWeb pipeline, on a WARC file made from real pages.

Each tool's start-up is measured on the first few pages, and subtracted. Shardwise reads the pages several
times over, so that its start-up is not most of the run. Its copies are extracted and filtered like any page.
"""

import argparse
import tempfile
from pathlib import Path

from compare import language_model, run_peer
from extraction import read_pages, write_warc
from usage import run_shardwise

FEW = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path)
    parser.add_argument("--copies", type=int, default=20, help="With trafilatura, a tenth as many.")
    given = parser.parse_args()
    pages, model = read_pages(given.pages), language_model()
    print("| Tool | Pages | Kept | CPU s | Start-up | Pages per CPU s | Times datatrove | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few = write_warc(pages[:FEW], folder / "few.warc.gz")
        once = write_warc(pages, folder / "once.warc.gz")
        (start, _), (usage, (kept,)) = (run_peer("fineweb", warc, model) for warc in (few, once))
        rows = [("datatrove", len(pages), kept, usage, start)]
        for extractor, copies in ("resiliparse", given.copies), ("trafilatura", max(1, given.copies // 10)):
            (warc := folder / f"{extractor}.warc.gz").write_bytes(once.read_bytes() * copies)
            flags = "--recipe", "crawl", "--memory", "2GB", "--set", f"extract.extractor={extractor}"
            for attempt in "compiling", "start":
                start, _ = run_shardwise(few, folder / f"{extractor}-{attempt}", *flags)
            usage, manifest = run_shardwise(warc, folder / extractor, *flags)
            rows.append(
                (f"crawl, {extractor}", len(pages) * copies, manifest["counts"]["kept"], usage, start)
            )
    rates = [(count - FEW) / (usage.cpu - start.cpu) for _, count, _, usage, start in rows]
    for (tool, count, kept, usage, start), rate in zip(rows, rates, strict=True):
        times = f"{usage.cpu:.1f} | {start.cpu:.1f} | {rate:.1f} | {rate / rates[0]:.1f}"
        print(f"| {tool} | {count:,} | {kept} | {times} | {usage.peak / 1e6:,.0f} |")


if __name__ == "__main__":
    main()
