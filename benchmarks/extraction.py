"""How well and how fast `extract` finds the main text, beside the bare library.

    python benchmarks/extraction.py PAGES.jsonl.zst [--extractor trafilatura] [--copies 4] [--rounds 5]

PAGES has the fields `id`, `url`, `html` and `gold`. F1 is the mean over pages, on word 4-grams, of a run's
output. The speeds are pages per CPU second. Runs use the in-process executor, so they count every stage but
no start-up. The bare library is the extractor in a plain loop, behind fastwarc or Python's JSON parser.
Other work on the machine only ever adds time, so the two take turns, and each one's least time counts.
Where the machine's speed changes from second to second, even that varies. So a second figure compares the
shares of their time that the two spend inside the extractor, which such changes leave nearly alone.
"""

import argparse
import gzip
import json
import re
import shutil
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from shardwise.flows import Recipe
from shardwise.flows.engine.in_process import InProcessExecutor
from shardwise.flows.observer import Observer
from shardwise.flows.pipeline import run_stages
from shardwise.flows.run import open_run
from shardwise.infra.formats.streams import as_file, compression_of, read_blocks, read_head
from shardwise.infra.output.manifest import Manifest
from shardwise.tasks.steps.extract import extractors

Page = dict[str, str]


def read_pages(path: Path) -> list[Page]:
    layer = compression_of(read_head(uri := str(path.absolute()), (), 16))
    return [json.loads(line) for line in as_file(read_blocks(uri, [layer] if layer else []))]


def write_warc(pages: Iterable[Page], path: Path) -> Path:
    """As Common Crawl does: a request and a response for each page, each in a gzip member of its own."""

    def record(kind: str, id: str, url: str, content: bytes) -> bytes:
        head = (
            f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Record-ID: {id}\r\nWARC-Date: 2025-01-01T00:00:00Z\r\n"
            f"WARC-Target-URI: {url}\r\nWARC-Identified-Payload-Type: text/html\r\n"
            f"Content-Type: application/http; msgtype={kind}\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        return gzip.compress(head.encode() + content + b"\r\n\r\n", 6, mtime=0)

    with path.open("wb") as file:
        for page in pages:
            response = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n"
            url = page["url"] or "https://unknown.example/"
            file.write(record("request", f"request-{page['id']}", url, b"GET / HTTP/1.1\r\n\r\n"))
            file.write(record("response", page["id"], url, response + page["html"].encode()))
    return path


def f1(text: str, gold: str) -> float:
    def grams(text: str) -> Counter[tuple[str, ...]]:
        words = re.findall(r"\w+", text.lower())
        return Counter(tuple(words[n : n + 4]) for n in range(max(len(words) - 3, 1) if words else 0))

    found, wanted = grams(text), grams(gold)
    return 2 * (found & wanted).total() / (found.total() + wanted.total()) if found or wanted else 1


def run(source: Path, out: Path, extractor: str) -> Manifest:
    recipe = Recipe(inputs=[source], output=out, steps={"extract": {"extractor": extractor}}, memory="2GB")
    with open_run(recipe, Observer()) as opened:
        return run_stages(opened, InProcessExecutor())


def bare_warc(source: Path, extract: Callable[[str], object]) -> None:
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    with source.open("rb") as file:
        for record in ArchiveIterator(file, WarcRecordType.response):
            extract(record.reader.read().decode())


def bare_lines(source: Path, extract: Callable[[str], object]) -> None:
    with source.open("rb") as file:
        for line in file:
            extract(json.loads(line)["html"])


class Timing(NamedTuple):
    seconds: float
    share: float  # Of those seconds, inside the extractor.


class Timer:
    def __init__(self, extract: Callable[[str], str]) -> None:
        self._extract, self._inside = extract, 0.0

    def extract(self, html: str) -> str:
        started = time.process_time()
        text = self._extract(html)
        self._inside += time.process_time() - started
        return text

    def measure(self, work: Callable[..., object], *given: object) -> Timing:
        self._inside, started = 0.0, time.process_time()
        with mock.patch.object(extractors, "load", return_value=self.extract):
            work(*given)
        seconds = time.process_time() - started
        return Timing(seconds, self._inside / seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path)
    parser.add_argument("--extractor", default="resiliparse", choices=["resiliparse", "trafilatura"])
    parser.add_argument("--copies", type=int, default=1, help="How often each page occurs.")
    parser.add_argument("--rounds", type=int, default=5, help="How often each contestant is timed.")
    arguments = parser.parse_args()
    pages, timer = read_pages(arguments.pages) * arguments.copies, Timer(extractors.load(arguments.extractor))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(write_warc(pages[:3], folder / "few.warc.gz"), folder / "warm", arguments.extractor)
        warc, lines = write_warc(pages, folder / "pages.warc.gz"), folder / "pages.jsonl"
        records = ({key: page[key] for key in ("id", "url", "html")} for page in pages)
        lines.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
        out = folder / "out"
        for source, bare_loop in (warc, bare_warc), (lines, bare_lines):
            bare_times, our_times = [], []
            for _ in range(arguments.rounds):
                shutil.rmtree(out, ignore_errors=True)
                bare_times.append(timer.measure(bare_loop, source, timer.extract))
                our_times.append(timer.measure(run, source, out, arguments.extractor))
            ours, bare = (len(pages) / min(times).seconds for times in (our_times, bare_times))
            shares = [statistics.median(t.share for t in times) for times in (our_times, bare_times)]
            texts = {row["id"]: row["text"] for part in out.glob("data/*") for row in read_pages(part)}
            score = statistics.mean(f1(texts.get(page["id"], ""), page["gold"]) for page in pages)
            print(f"{source.name}: F1 {score:.3f}; a run {ours:.1f}, bare {bare:.1f}: {ours / bare:.0%}")
            print(f"  in the extractor {shares[0]:.0%} and {shares[1]:.0%}: {shares[0] / shares[1]:.0%}")


if __name__ == "__main__":
    main()
