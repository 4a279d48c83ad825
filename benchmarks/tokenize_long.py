"""One huge document, and a long one with no whitespace, through GPT-2's tokenizer under a budget."""

import argparse
import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import tokenizers
from usage import run_shardwise

from shardwise.infra.output.writers import read_records
from shardwise.infra.sizes import parse_size
from shardwise.loader import Tokens
from shardwise.tasks.steps.tokenize.spec import BYTE_LEVEL
from shardwise.tasks.steps.tokenize.step import Tokenize

TOKENIZER = "openai-community/gpt2"


def one_text(corpus: str, size: int, spaced: bool) -> str:
    data = bytearray()
    while len(data) < size:
        for record in read_records(corpus):
            data += (record["text"] + "\n" if spaced else "".join(record["text"].split())).encode()
            if len(data) >= size:
                break
    return data[:size].decode(errors="ignore")


def spelled(ids: np.ndarray) -> str:
    """A byte-level vocabulary loses nothing, so the ids must spell the text."""
    vocab = json.loads(zlib.decompress(Tokenize(tokenizer=TOKENIZER).spec.packed))["model"]["vocab"]
    words = np.array(sorted(vocab, key=vocab.get), object)
    return "".join(words[ids]).translate({v: k for k, v in BYTE_LEVEL.items()}).encode("latin-1").decode()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="JSON Lines with a text field, compressed or not")
    parser.add_argument("--size", type=parse_size, default="100MB", help="the unspaced one is a fifth of it")
    parser.add_argument("--memory", type=parse_size, default="3GB")
    arguments = parser.parse_args()
    holds = True
    for size, spaced in ((arguments.size, True), (arguments.size // 5, False)):
        with tempfile.TemporaryDirectory() as folder:
            source, out = Path(folder, "in.jsonl"), Path(folder, "out")
            text = one_text(arguments.corpus, size, spaced)
            source.write_bytes(json.dumps({"text": text}, ensure_ascii=False).encode())
            flags = ["--steps", "tokenize", "--set", f"tokenize.tokenizer={TOKENIZER}"]
            usage, manifest = run_shardwise(source, out, *flags, "--memory", arguments.memory)
            whole = spelled(Tokens(out)[0][:-1]) == text
        found = manifest["tokenizer"]
        print(
            f"tokenizers {tokenizers.__version__}, {size / 1e6:g} MB {'with' if spaced else 'without'} "
            f"whitespace: {usage}; {found['tokens']:,} tokens, {found['forced_cuts']} forced cuts, "
            f"{manifest['run']['worker_deaths']} deaths; ids spell the text: {whole}; "
            f"{manifest['tokens'][0]['checksum'][:23]}",
            flush=True,
        )
        holds &= whole and usage.peak <= arguments.memory
    print("within the budget:", "holds" if holds else "DOES NOT HOLD")
    sys.exit(not holds)
