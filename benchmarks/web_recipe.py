"""The `web` recipe on a sample of pages that is grown to any size, beside an earlier commit and datatrove."""

import argparse
import itertools
import json
import random
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from compare import head, language_model, run_peer
from usage import FIRST_RELEASE, SHARDWISE, Usage, caching_bytecode, data_checksum, environment_of, measure

from shardwise.infra.output.writers import read_records
from shardwise.infra.sizes import parse_size


def grow(pages: Path, out: Path, size: int) -> None:
    """Repeat the pages up to `size` bytes. Every eighth word is replaced, so no copy is a near duplicate."""
    texts, rng = [record["text"].split(" ") for record in read_records(str(pages))], random.Random(0)
    words = [word for text in texts for word in text if word.isascii() and word.isalpha()]
    with out.open("wb") as file:
        for n, text in enumerate(itertools.cycle(texts)):
            if file.tell() >= size:
                break
            copy = list(text)
            for place in range(rng.randrange(8), len(copy), 8):
                copy[place] = rng.choice(words) if copy[place].isalpha() else copy[place]
            file.write(json.dumps({"id": n, "text": " ".join(copy)}, ensure_ascii=False).encode() + b"\n")


def run_web(source: Path, environment: dict[str, str]) -> tuple[Usage, str]:
    """Also returns the steps' seconds, and what was kept."""
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        command = [SHARDWISE, "run", source, "-o", folder, "--recipe", "web", "--memory", "2GB"]
        usage = measure(command, env=environment, stdout=sys.stderr)
        manifest = json.loads(Path(folder, "manifest.json").read_bytes())
        steps = ", ".join(f"{s['name']} {s['seconds']:.1f} s" for s in manifest["steps"] if s["seconds"])
        return usage, f"{steps}; kept {manifest['counts']['kept']:,}, data {data_checksum(Path(folder))[:16]}"


def report(source: Path, versions: dict[str, dict[str, str]], rounds: int) -> None:
    """The versions take turns, and the best run of each counts. A run on one page measures start-up."""
    small = head(source, 1, source.with_name("small.jsonl"))
    starts, runs = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for name, environment in versions.items():
            starts[name].append(run_web(small, environment)[0])  # The first one also compiles the kernels.
            runs[name].append(run_web(source, environment))
    for name in versions:
        whole, details = min(runs[name], key=lambda run: run[0].cpu)
        print_speed(name, source, whole, min(starts[name], key=lambda usage: usage.cpu))
        print(f"{name}: {details}; CPU s of all runs:", *(f"{run[0].cpu:.1f}" for run in runs[name]))


def report_datatrove(source: Path, size: int) -> None:
    """It gets only the first `size` bytes, since it would take an hour over all."""
    few, part = head(source, 40_000, source.with_name("few.jsonl")), source.with_name("part.jsonl")
    start_up, _ = run_peer("fineweb", few, language_model())
    whole, (kept,) = run_peer("fineweb", head(source, size, part), language_model())
    print_speed("datatrove", part, whole, start_up)
    print(f"datatrove: kept {kept:,} of {len(part.read_bytes().splitlines()):,}")


def print_speed(name: str, source: Path, whole: Usage, start_up: Usage) -> None:
    megabytes, beyond = source.stat().st_size / 1e6, whole.cpu - start_up.cpu
    print(f"{name}: {megabytes:,.0f} MB, {whole}, {megabytes / whole.cpu:.3g} MB per CPU s")
    print(f"{name}: beyond start-up {beyond:.1f} CPU s, {megabytes / beyond:.3g} MB per CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="JSON Lines with a `text` field, compressed or not")
    parser.add_argument("--size", type=parse_size, default="300MB")
    parser.add_argument("--against", default=FIRST_RELEASE, help="a commit; the default is the first release")
    parser.add_argument("--sample", type=parse_size, default="10MB", help="for datatrove; 0 leaves it out")
    parser.add_argument("--rounds", type=int, choices=range(2, 10), default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        grow(given.pages, corpus := Path(folder, "pages.jsonl"), given.size)
        versions = {
            given.against: environment_of(given.against, Path(folder)),
            "checkout": caching_bytecode(),
        }
        report(corpus, versions, given.rounds)
        if given.sample:
            report_datatrove(corpus, given.sample)
