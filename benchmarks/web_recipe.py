"""The `web` recipe on a sample of pages that is grown to any size, beside an earlier commit and datatrove."""

import argparse
import itertools
import json
import random
import sys
import tempfile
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


def report(name: str, source: Path, environment: dict[str, str]) -> None:
    """The first small run compiles the kernels, and the second measures start-up."""
    small, usages = head(source, 1, source.with_name("small.jsonl")), []
    for n, file in enumerate([small, small, source]):
        out = source.with_name(f"{name}-{n}".replace("/", "-"))  # A branch's name may have a slash.
        command = [SHARDWISE, "run", file, "-o", out, "--recipe", "web", "--memory", "2GB"]
        usages.append(measure(command, env=environment, stdout=sys.stderr))
    _, start_up, whole = usages
    manifest = json.loads((out / "manifest.json").read_bytes())
    steps = ", ".join(
        f"{step['name']} {step['seconds']:.1f} s" for step in manifest["steps"] if step["seconds"]
    )
    print_speed(name, source, whole, start_up)
    print(f"{name}: {steps}; kept {manifest['counts']['kept']:,}, data {data_checksum(out)[:16]}", flush=True)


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
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        grow(given.pages, corpus := Path(folder, "pages.jsonl"), given.size)
        report(given.against, corpus, environment_of(given.against, Path(folder)))
        report("checkout", corpus, caching_bytecode())
        if given.sample:
            report_datatrove(corpus, given.sample)
