"""datatrove's side of quality.py. It runs in datatrove's own environment, and prints JSON."""

import json
import sys
import time

from datatrove.data import Document
from datatrove.pipeline import filters

if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        texts = json.load(file)
    chain = [
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    ]
    for step in chain:  # loads spaCy before the clock starts
        step.filter(Document("One line to load the tokenizer with.", "warm"))
    started = time.process_time()
    pages = (Document(text, str(n)) for n, text in enumerate(texts))
    kept = [page.text if all(step.filter(page) is True for step in chain) else None for page in pages]
    json.dump({"seconds": time.process_time() - started, "kept": kept}, sys.stdout)
