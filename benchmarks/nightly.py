"""A first run on a large JSONL corpus, then a night that adds a little, then a night that adds nothing."""

import argparse
import codecs
import json
import sys
import tempfile
from pathlib import Path

from usage import data_checksum, run_shardwise

from shardwise.infra.sizes import parse_size


def write_night(corpus: Path, night: Path, size: int) -> None:
    """Of every five records one repeats an old one, and four are new: old ones with their letters rotated."""
    with corpus.open("rb") as old, night.open("wb") as new:
        for n, line in enumerate(old):
            text = json.loads(line)["text"]
            record = {"id": f"night-{n}", "text": codecs.encode(text, "rot13") if n % 5 else text}
            new.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
            if new.tell() >= size:
                return


def stamps(out: Path) -> set[tuple[Path, int]]:
    return {(file, file.stat().st_mtime_ns) for file in out.glob("[a-z]*/*")}


def main(corpus: Path, size: int, memory: str, compare: bool, scratch: Path) -> bool:
    def run(name: str, source: Path, out: Path) -> tuple[float, int]:
        usage, manifest = run_shardwise(source, out, "--memory", memory)
        print(f"{name}: {usage}; {manifest['counts']} {manifest['run']}", flush=True)
        return usage.wall, manifest["run"]["bytes_scanned"]

    (tiny := scratch / "tiny.jsonl").write_text('{"text": "one"}\n')
    run("warming up", tiny, scratch / "warm")
    start_up, _ = run("start-up: a run on one record", tiny, scratch / "tiny")
    bare, _ = run("that run again, with no task to do", tiny, scratch / "tiny")

    (inputs := scratch / "in").mkdir()
    (inputs / "0.jsonl").symlink_to(corpus.resolve())
    first, _ = run("first run", inputs, out := scratch / "out")
    before = stamps(out)
    write_night(corpus, added := inputs / "1.jsonl", size)
    night, scanned = run("a night", inputs, out)
    after = stamps(out)
    _, scanned_idly = run("a night with nothing new", inputs, out)

    share = (night - start_up) / (first - start_up) if first > start_up else float("inf")
    print(f"counting the tasks' fixed cost against it, the night took {(night - bare) / (first - bare):.1%}")
    claims = {
        f"the night took {share:.1%} of the first run beyond start-up, under a fifth": share < 0.2,
        "it scanned only the new bytes": scanned == added.stat().st_size,
        "it left the earlier files untouched": before < after,
        "the last night scanned and published nothing": not scanned_idly and stamps(out) == after,
    }
    if compare:
        run("one fresh run", inputs, fresh := scratch / "fresh")
        claims["the nights equal one fresh run"] = data_checksum(out) == data_checksum(fresh)
    for claim, holds in claims.items():
        print(f"{'holds' if holds else 'FAILS'}: {claim}")
    return all(claims.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSONL with a `text` field")
    parser.add_argument("--night", default="50MB", type=parse_size, help="how much the night adds")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--compare", action="store_true", help="also compare with a fresh run of it all")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.corpus.parent) as folder:
        sys.exit(not main(given.corpus, given.night, given.memory, given.compare, Path(folder)))
