"""Whether texts that are cut very often still give the ids of the whole text."""

import argparse
import sys
import zlib

import numpy as np
import tokenizers

from shardwise.infra.output.writers import read_records
from shardwise.tasks.steps.tokenize import cutting
from shardwise.tasks.steps.tokenize.adapter import Adapter
from shardwise.tasks.steps.tokenize.step import Tokenize

TOKENIZERS = [
    "openai-community/gpt2",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-multilingual-cased",
]


def compare(name: str, texts: list[str]) -> tuple[int, int, int]:
    """Cuts, forced cuts, and texts whose ids differ."""
    encode = Adapter(zlib.decompress(Tokenize(tokenizer=name).spec.packed).decode()).encode
    cuts = forced = different = 0
    for text in filter(None, texts):
        pieces, counts = zip(*cutting.encode_in_pieces(text, encode), strict=True)
        cuts, forced = cuts + len(pieces) - 1, forced + sum(counts)
        different += not np.array_equal(np.concatenate(pieces), encode(text))
    return cuts, forced, different


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="JSON Lines with a text field, compressed or not")
    parser.add_argument("--megabytes", type=float, default=20)
    parser.add_argument("--piece", type=int, default=1000, help="characters between cuts")
    parser.add_argument("--tokenizers", nargs="+", default=TOKENIZERS)
    parser.add_argument("--unspaced", action="store_true", help="take all whitespace out first")
    arguments = parser.parse_args()
    cutting.PIECE, cutting.LONGEST = arguments.piece, 8 * arguments.piece
    texts, size = [], 0
    for record in read_records(arguments.corpus):
        if len(record["text"]) > cutting.PIECE:
            texts.append("".join(record["text"].split()) if arguments.unspaced else record["text"])
            if (size := size + len(texts[-1].encode())) >= arguments.megabytes * 1e6:
                break
    print(f"tokenizers {tokenizers.__version__}: {len(texts):,} texts, {size / 1e6:.1f} MB")
    holds = True
    for name in arguments.tokenizers:
        cuts, forced, different = compare(name, texts)
        print(f"{name}: {cuts:,} cuts, {forced} forced, {different} texts with other ids", flush=True)
        holds &= not different
    print("equal ids:", "holds" if holds else "DOES NOT HOLD")
    sys.exit(not holds)
