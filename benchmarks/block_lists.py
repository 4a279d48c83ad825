"""Time and memory of `urls` with a long block list: a run without it, a first run, and a night.

    python benchmarks/block_lists.py --domains 5000000 --memory 2GB --workers 2

The list and the pages are made up. It fails unless exactly the listed pages are removed.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from usage import run_shardwise

_DOMAINS_FOR_A_PREFIX = 100


def domain(number: int) -> str:
    return f"site-{number * 2654435761 % 2**32:x}.{('com', 'net', 'org', 'co.uk')[number % 4]}"


def write_lists(folder: Path, domains: int) -> None:
    folder.mkdir()
    with (folder / "domains").open("w") as file:
        file.writelines(f"{domain(n)}\n" for n in range(domains))
    with (folder / "urls").open("w") as file:
        file.writelines(f"forum.example/user/{n}/\n" for n in range(domains // _DOMAINS_FOR_A_PREFIX + 1))


def write_pages(path: Path, count: int, domains: int) -> int:
    """Returns how many are listed: 4% by their domain, and 1% by a prefix."""
    rng, listed = random.Random(count), 0
    with path.open("w") as file:
        for n in range(count):
            roll, number = rng.random(), rng.randrange(domains)
            if roll < 0.01:
                url = f"https://forum.example/user/{number // _DOMAINS_FOR_A_PREFIX}/post-{n}"
            else:
                url = f"https://www.{domain(number if roll < 0.05 else domains + number)}/news/{n}.html"
            listed += roll < 0.05
            file.write(json.dumps({"url": url, "text": f"This is page {n} of the crawl. " * 10}) + "\n")
    return listed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--domains", type=int, default=5_000_000)
    parser.add_argument("--pages", type=int, default=500_000)
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        lists, raw, out = Path(name, "lists"), Path(name, "raw"), Path(name, "out")
        write_lists(lists, given.domains)
        raw.mkdir()
        budget = "--memory", given.memory, "--workers", given.workers
        listed = 0
        for run, pages in ("first run", given.pages), ("a night", given.pages // 100):
            listed += write_pages(raw / f"{run}.jsonl", pages, given.domains)
            if run == "first run":
                usage, _ = run_shardwise(raw, Path(name, "bare"), *budget, "--steps", "")
                print(f"no steps, {pages:,} pages: {usage}", flush=True)
            usage, manifest = run_shardwise(
                raw, out, *budget, "--steps", "urls", "--set", f"urls.block={lists}"
            )
            (step,) = manifest["steps"]
            if step["removed"] != listed:
                raise SystemExit(f"{step['removed']:,} pages were removed, but {listed:,} are listed.")
            print(f"{run}, {pages:,} new pages: {usage}, {manifest['run']}", flush=True)
        index = sum(file.stat().st_size for file in out.glob(".shardwise/work/urls-index-*/*"))
        lookup = 1e6 * step["seconds"] / manifest["counts"]["read"]
        print(f"{step['tally']['entries']:,} entries: {index / 1e6:,.0f} MB of disk, {lookup:.1f} µs a page")


if __name__ == "__main__":
    main()
