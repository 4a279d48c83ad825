"""The `web` recipe on a sample of pages that is grown to any size, beside an earlier commit of Shardwise."""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from usage import SHARDWISE, data_checksum, measure

from shardwise.infra.output.writers import read_records
from shardwise.infra.sizes import parse_size

ROOT = Path(__file__).parents[1]


def grow(pages: Path, out: Path, size: int) -> None:
    """In each copy, every eighth word is another of the sample, so that it is no near duplicate."""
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
    with source.open("rb") as lines:
        (small := source.with_name("small.jsonl")).write_bytes(next(lines) + next(lines))
    usages = []
    for n, file in enumerate([small, small, source]):
        out = source.with_name(f"{name}-{n}")
        command = [SHARDWISE, "run", file, "-o", out, "--recipe", "web", "--memory", "2GB"]
        usages.append(measure(command, env=environment, stdout=sys.stderr))
    _, start_up, whole = usages
    manifest = json.loads((out / "manifest.json").read_bytes())
    steps = ", ".join(
        f"{step['name']} {step['seconds']:.1f} s" for step in manifest["steps"] if step["seconds"]
    )
    print(f"{name}: {whole}; {whole.cpu - start_up.cpu:.1f} CPU s beyond start-up; {steps}")
    print(f"{name}: kept {manifest['counts']['kept']:,}, data {data_checksum(out)[:16]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="JSON Lines with a `text` field, compressed or not")
    parser.add_argument("--size", type=parse_size, default="300MB")
    parser.add_argument("--against", default="c17a18f", help="a commit; the default is the first release")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        grow(given.pages, corpus := Path(folder, "pages.jsonl"), given.size)
        archive = subprocess.check_output(["git", "archive", "--prefix=shardwise/", given.against], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        report(given.against, corpus, os.environ | {"PYTHONPATH": folder})
        report("checkout", corpus, dict(os.environ))
