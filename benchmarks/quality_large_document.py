"""The `web` recipe with one huge document among ordinary pages: whether the run stays inside its budget."""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

from usage import run_shardwise

from shardwise.infra.output.writers import read_records

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", help="JSON Lines with a `text` field, compressed or not")
    parser.add_argument("--megabytes", type=float, default=100, help="the size of the document")
    parser.add_argument("--gigabytes", type=float, default=3, help="the budget")
    arguments = parser.parse_args()
    pages = [page["text"] for page in itertools.islice(read_records(arguments.pages), 1000)]
    # The worst case: an emoji makes Python store four bytes a character, and `clean` has something to repair.
    unit = ("\n".join(pages) + "\nA cafÃ© \x00 😀\n").encode()
    size = int(arguments.megabytes * 1e6)
    huge = (unit * (size // len(unit) + 1))[-size:].decode(errors="ignore")
    with tempfile.TemporaryDirectory() as name:
        source, out = Path(name, "in.jsonl"), Path(name, "out")
        with source.open("w") as file:
            for text in (*pages[:100], huge, *pages[100:]):
                file.write(json.dumps({"text": text}, ensure_ascii=False) + "\n")
        del huge
        usage, manifest = run_shardwise(
            source, out, "--recipe", "web", "--memory", f"{arguments.gigabytes}GB"
        )
    print(f"{usage}; {manifest['counts']}; {manifest['run']}")
    print(f"the document was judged rather than rejected: {not manifest['counts']['rejected']}")
    print(f"inside the budget: {usage.peak <= arguments.gigabytes * 1e9}")
