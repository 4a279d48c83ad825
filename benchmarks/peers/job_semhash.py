"""semhash's part of notebook.py, timed as Shardwise's is there."""

import json
import sys
import time
from pathlib import Path

texts = json.loads(Path(sys.argv[1]).read_bytes())
model_name, first, second, third = sys.argv[2], *map(float, sys.argv[3:])
marks = [time.process_time()]

from semhash import SemHash  # noqa: E402
from sentence_transformers import SentenceTransformer  # noqa: E402

index = SemHash.from_records(texts, model=SentenceTransformer(model_name, device="cpu"))
kept = []
for threshold in first, second, third:
    kept.append(len(index.self_deduplicate(threshold).selected))
    marks.append(time.process_time())
print(json.dumps({"marks": marks, "kept": kept}))
