"""A first run on a large JSONL corpus, then nights that each add a share of it, and one that adds nothing."""

import argparse
import itertools
import json
import random
import statistics
import string
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from usage import data_checksum, run_shardwise


def write_night(corpus: Path, night: Path, number: int, share: float) -> None:
    """Records from all over the corpus. One in five is a copy, and the others have their letters swapped."""
    letters, every = string.ascii_letters, round(1 / share)
    mixed = "".join(random.Random(f"night {number}").sample(string.ascii_lowercase, 26))
    swap = str.maketrans(letters, mixed + mixed.upper())
    with corpus.open("rb") as old, night.open("w") as new:
        for n, line in enumerate(itertools.islice(old, number % every, None, every)):
            text = json.loads(line)["text"]
            record = {"id": f"night-{number}-{n}", "text": text.translate(swap) if n % 5 else text}
            new.write(json.dumps(record, ensure_ascii=False) + "\n")


def modification_times(out: Path) -> set[tuple[Path, int]]:
    return {(file, file.stat().st_mtime_ns) for file in out.glob("[a-z]*/*")}


def main(corpus: Path, nights: int, share: float, memory: str, compare: bool, scratch: Path) -> bool:
    def run(name: str, source: Path, out: Path) -> tuple[float, int]:
        usage, manifest = run_shardwise(source, out, "--memory", memory)
        print(f"{name}: {usage}; {manifest['counts']} {manifest['run']}", flush=True)
        return usage.cpu, manifest["run"]["bytes_scanned"]

    (tiny := scratch / "tiny.jsonl").write_text('{"text": "one"}\n')
    tiny_runs = [run("start-up: a run on one record", tiny, scratch / f"tiny{n}") for n in range(3)]
    start_up = statistics.median(seconds for seconds, _ in tiny_runs)

    (inputs := scratch / "in").mkdir()
    (inputs / "000.jsonl").symlink_to(corpus.resolve())
    first, _ = run("first run", inputs, out := scratch / "out")
    costs, scanned_only_new, left_untouched = [], True, True
    for number in range(1, nights + 1):
        before = modification_times(out)
        write_night(corpus, added := inputs / f"{number:03}.jsonl", number, share)
        cost, scanned = run(f"night {number}", inputs, out)
        costs.append(cost)
        scanned_only_new &= scanned == added.stat().st_size
        left_untouched &= before < modification_times(out)
    before = modification_times(out)
    _, scanned_idly = run("a night with nothing new", inputs, out)

    taken = (costs[0] - start_up) / (first - start_up)
    cheap_night = f"the first night took {taken:.1%} of the first run's CPU time beyond start-up, at most 5%"
    claims = {
        cheap_night: taken <= 0.05,
        "each night scanned only the new bytes": scanned_only_new,
        "each left the earlier files untouched": left_untouched,
        "the last one scanned and published nothing": not scanned_idly and modification_times(out) == before,
    }
    if nights > 2:
        second, last = costs[1] - start_up, costs[-1] - start_up
        claim = (
            f"beyond start-up, night {nights} took {last:.1f} CPU s, at most twice the second's {second:.1f}"
        )
        claims[claim] = last <= 2 * second
    if compare:
        run("one fresh run", inputs, fresh := scratch / "fresh")
        claims["the nights equal one fresh run"] = data_checksum(out) == data_checksum(fresh)
        claims["and so does their audit"] = read_removed(out).equals(read_removed(fresh))
    for claim, holds in claims.items():
        print(f"{'holds' if holds else 'FAILS'}: {claim}")
    return all(claims.values())


def read_removed(out: Path) -> pa.Table:
    return pa.concat_tables(map(pq.read_table, sorted(out.glob("removed/*"))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSONL with a `text` field")
    parser.add_argument("--nights", default=1, type=int)
    parser.add_argument("--share", default=0.01, type=float, help="of the corpus that each night adds")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--compare", action="store_true", help="also compare with a fresh run of it all")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.corpus.parent) as folder:
        sys.exit(not main(given.corpus, given.nights, given.share, given.memory, given.compare, Path(folder)))
