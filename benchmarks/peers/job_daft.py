"""Signatures only, of text that is not normalised. They are counted and thrown away."""

import os
import sys

import daft

texts = daft.read_json(sys.argv[1], infer_schema=False, schema={"text": daft.DataType.string()})
signature = daft.functions.minhash(texts["text"], num_hashes=128, ngram_size=5, hash_function="xxhash")
print(sum(len(batch) for batch in texts.select(signature).to_arrow_iter()), flush=True)
os._exit(0)  # Daft's threads sometimes crash while Python shuts down.
