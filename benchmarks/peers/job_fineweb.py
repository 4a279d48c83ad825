"""datatrove's steps for FineWeb on one file of WARC or JSON Lines, from reading to masking, in one process.

The URL filter is left out, as in the recipe `crawl`. The language model is the file given second.
"""

import sys
import tempfile
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import JsonlReader, WarcReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils import lid

source = Path(sys.argv[1])
lid.cached_asset_path_or_download = lambda *given, **options: sys.argv[2]

with tempfile.TemporaryDirectory() as work:
    names = "filtered", "signed", "buckets", "losers", "out"
    filtered, signatures, buckets, losers, out = (f"{work}/{name}" for name in names)
    if source.suffix == ".jsonl":
        reading = [JsonlReader(str(source.parent), glob_pattern=source.name, recursive=False)]
    else:
        reading = [
            WarcReader(str(source.parent), glob_pattern=source.name, recursive=False),
            Trafilatura(timeout=10),  # Its usual second is too short for starting on a slow machine.
        ]
    filtering = [
        *reading,
        filters.LanguageFilter(["en"]),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    ]
    writing = [minhash.MinhashDedupFilter(losers), PIIFormatter(), JsonlWriter(out, compression=None)]
    stages = [
        ([*filtering, JsonlWriter(filtered, compression=None)], 1),
        ([JsonlReader(filtered), minhash.MinhashDedupSignature(signatures)], 1),
        ([minhash.MinhashDedupBuckets(signatures, buckets)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(buckets, losers)], 1),
        ([JsonlReader(filtered), *writing], 1),
    ]
    for n, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=1, logging_dir=f"{work}/log-{n}").run()
    print(sum(file.read_bytes().count(b"\n") for file in Path(out).iterdir()))
