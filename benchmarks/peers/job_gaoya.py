"""gaoya splits and shingles the text itself, and checks each candidate's signature against the threshold."""

import sys

import orjson
from gaoya.minhash import MinHashStringIndex

index = MinHashStringIndex(
    jaccard_threshold=0.8, num_bands=16, band_size=8, lowercase=True, ngram_range=(5, 5), id_container="vec"
)
with open(sys.argv[1], "rb") as lines:
    for number, line in enumerate(lines):
        # It takes no ready signature, so a text that is kept is signed twice.
        if not index.query(text := orjson.loads(line)["text"]):
            index.insert_document(number, text)
            print(number)
