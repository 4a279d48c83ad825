"""`shardwise export`: stream all token files into one .bin file and one .idx file."""

import hashlib
import uuid
from collections.abc import Iterator
from typing import cast, get_args

import numpy as np

from ...infra import storage
from ...infra.errors import InputError, ShardwiseError
from ...infra.options import unknown
from ...infra.output import token_files
from ...infra.output.manifest import FOLDERS, FileEntry, Manifest, TokenizerEntry, published_manifest
from ...infra.output.token_files import Flavour

# fairseq keeps ids 0 to 3 for <s>, <pad>, </s> and <unk>.
_FAIRSEQ_SHIFT, _FAIRSEQ_EOS = 4, 2
# Neither format takes more than this.
_INDEX_HEADER, _INDEX_BYTES_PER_DOCUMENT = 64, 20


def export_tokens(location: str, destination: str, to: str) -> str:
    """Return a message for the user. Existing files are replaced only once the new ones are complete."""
    if to not in get_args(Flavour):
        raise InputError(f"--to: {unknown('format', to, get_args(Flavour))}")
    output, prefix = storage.absolute(location), storage.writable(destination, "destination")
    manifest, folder = published_manifest(output), prefix.rpartition("/")[0]
    if manifest.tokenizer is None:
        raise InputError(f"{output} has no tokens. Run again with the tokenize step.")
    if destination.rpartition("/")[2] in ("", ".", "..") or folder == "s3:/":
        raise InputError(f"DEST is the path before .bin and .idx, such as {storage.join(prefix, 'train')}.")
    if folder in [storage.join(output, name) for name in FOLDERS]:
        raise InputError(f"{folder} must hold only what the manifest lists. Choose another DEST.")

    targets = [f"{prefix}.bin", f"{prefix}.idx"]
    if to == "fairseq":
        targets.append(storage.join(folder, "dict.txt"))
    partials = [storage.join(folder, f".{uuid.uuid4().hex}.partial") for _ in targets]
    try:
        _write(output, manifest, manifest.tokenizer, cast(Flavour, to), partials)
        storage.remove(targets[1])  # an old index must never describe the new ids
        for partial, target in zip(partials, targets, strict=True):
            storage.move(partial, target)
    finally:
        for partial in partials:
            storage.remove(partial)
    documents, tokens = manifest.counts.kept, manifest.tokenizer.tokens
    return f"Wrote {', '.join(targets)}: {documents:,} documents, {tokens:,} tokens."


def _write(output: str, manifest: Manifest, tokenizer: TokenizerEntry, to: Flavour, uris: list[str]) -> None:
    dtype = (
        tokenizer.dtype
        if to == "megatron"
        else token_files.id_type(tokenizer.vocab_size + _FAIRSEQ_SHIFT, to)
    )
    ids_stored = (
        sum(entry.size for entry in manifest.beside_data("bin"))
        // np.dtype(token_files.stored(tokenizer.dtype)).itemsize
    )
    size = ids_stored * np.dtype(token_files.stored(dtype)).itemsize
    blocks = (block for entry in manifest.beside_data("bin") for block in _read_verified(output, entry))
    with storage.Sink(uris[0], durable=True, expected_size=size) as sink:
        if to == "megatron":
            for block in blocks:
                sink.write(block)
        else:
            shifted = (np.arange(tokenizer.vocab_size) + _FAIRSEQ_SHIFT).astype(token_files.stored(dtype))
            shifted[tokenizer.eos_id] = _FAIRSEQ_EOS
            counts = np.zeros(tokenizer.vocab_size, np.int64)
            for block in blocks:
                # Clip the ids, so that a damaged file fails its checksum instead of an array lookup.
                ids = np.frombuffer(block, token_files.stored(tokenizer.dtype)).clip(0, len(counts) - 1)
                counts += np.bincount(ids, minlength=len(counts))
                sink.write(shifted[ids])
            # Ids serve as symbols, because a token's text may hold spaces or be one that fairseq reserves.
            lines = (f"{id} {count}\n" for id, count in enumerate(counts.tolist()))
            storage.write_bytes(uris[2], "".join(lines).encode())

    def lengths() -> Iterator[np.ndarray]:
        for entry in manifest.beside_data("idx"):
            yield from token_files.read_lengths(storage.join(output, entry.path), entry.records)

    for entry in manifest.beside_data("idx"):
        for _ in _read_verified(output, entry):
            pass  # reading to the end verifies the checksum
    size = _INDEX_HEADER + _INDEX_BYTES_PER_DOCUMENT * manifest.counts.kept
    with storage.Sink(uris[1], durable=True, expected_size=size) as sink:
        token_files.write_index(sink, dtype, manifest.counts.kept, lengths, to)


def _read_verified(output: str, entry: FileEntry) -> Iterator[bytes]:
    uri, digest = storage.join(output, entry.path), hashlib.sha256()
    if (file := storage.info(uri)) and file.size == entry.size:
        for block in storage.read_blocks(uri):
            digest.update(block)
            yield block
    if f"sha256:{digest.hexdigest()}" != entry.checksum:
        raise ShardwiseError(
            f"{uri} is missing or does not match the manifest. "
            "Run the command that made it again, then export."
        )
