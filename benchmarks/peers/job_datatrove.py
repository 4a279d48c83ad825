"""All four MinHash stages with their default settings, in one process."""

import sys
import tempfile
from pathlib import Path

import orjson
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

corpus = Path(sys.argv[1])


def read() -> JsonlReader:
    def numbered(self: object, record: dict[str, str], path: str, line: int) -> dict[str, object]:
        return {"text": record["text"], "id": str(line)}

    return JsonlReader(str(corpus.parent), glob_pattern=corpus.name, recursive=False, adapter=numbered)


with tempfile.TemporaryDirectory() as work:
    signatures, buckets, losers, out = (f"{work}/{name}" for name in ("signed", "buckets", "losers", "out"))
    stages = [
        ([read(), minhash.MinhashDedupSignature(signatures)], 1),
        ([minhash.MinhashDedupBuckets(signatures, buckets)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(buckets, losers)], 1),
        ([read(), minhash.MinhashDedupFilter(losers), JsonlWriter(out, compression=None)], 1),
    ]
    for n, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=1, logging_dir=f"{work}/log-{n}").run()
    for file in Path(out).iterdir():
        with file.open("rb") as lines:
            print(*(orjson.loads(line)["id"] for line in lines))
