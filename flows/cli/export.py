"""`shardwise export`: stream the token files, or those of one split, into one .bin and one .idx file."""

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
from ...infra.output.splits import FAIRSEQ_NAMES, files_of_split, split_named
from ...infra.output.token_files import Flavour
from .terminal import show_warning

# fairseq keeps ids 0 to 3 for <s>, <pad>, </s> and <unk>.
_FAIRSEQ_SHIFT, _FAIRSEQ_EOS = 4, 2
# Upper bounds for the size of the index, in either format.
_INDEX_HEADER, _INDEX_BYTES_PER_DOCUMENT = 64, 20


def export_tokens(location: str, destination: str, to: str, split: str | None = None) -> str:
    """Export the tokens, and return a message. Old files are replaced only once the new ones are complete."""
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
    if split is not None:
        split = split_named(split, manifest, output)
    tokenizer, manifest = manifest.tokenizer, files_of_split(split, manifest, output)

    targets = [f"{prefix}.bin", f"{prefix}.idx"]
    dictionary = storage.join(folder, "dict.txt")
    # The splits of a folder share one dictionary, whose counts should be those of the training data.
    if to == "fairseq" and (split in (None, "train") or not _is_dictionary_of(tokenizer, dictionary)):
        targets.append(dictionary)
    partials = [storage.join(folder, f".{uuid.uuid4().hex}.partial") for _ in targets]
    try:
        _write(output, manifest, tokenizer, cast(Flavour, to), partials)
        storage.remove(targets[1])  # An old index must never describe the new ids.
        for partial, target in zip(partials, targets, strict=True):
            storage.move(partial, target)
    finally:
        for partial in partials:
            storage.remove(partial)
    for warning in _warnings(manifest, tokenizer, to, split, prefix.rpartition("/")[2]):
        show_warning(warning)
    documents, tokens = _totals(manifest, tokenizer)
    return f"Wrote {', '.join(targets)}: {documents:,} documents, {tokens:,} tokens."


def _warnings(
    manifest: Manifest, tokenizer: TokenizerEntry, to: str, split: str | None, name: str
) -> Iterator[str]:
    """The warnings about an export. `name` is the last part of DEST."""
    if tokenizer.mask:
        yield (
            f"The loss masks were not exported, because the {to} format has no place for them. A trainer "
            "that reads these files learns the prompts too. shardwise.loader.Packed applies the masks."
        )
    if split is None:
        if len(manifest.splits) > 1:
            yield (
                f"The files hold all the splits ({', '.join(manifest.splits)}), so training on them would "
                "learn the held-out records too. Export each with --split NAME."
            )
        return
    if not manifest.data:
        yield f"The split {split} has no records, and a trainer may refuse the empty files."
    if name in (*FAIRSEQ_NAMES, *FAIRSEQ_NAMES.values()) and name not in (split, FAIRSEQ_NAMES[split]):
        yield f"The files are named {name}, but they hold the split {split}."
    elif to == "fairseq" and name != FAIRSEQ_NAMES[split]:
        yield f"By default, fairseq looks for this split under the name {FAIRSEQ_NAMES[split]}, not {name}."


def _is_dictionary_of(tokenizer: TokenizerEntry, uri: str) -> bool:
    if storage.info(uri) is None:
        return False
    symbols = [line.partition(b" ")[0] for line in b"".join(storage.read_blocks(uri)).splitlines()]
    return symbols == [b"%d" % id for id in range(tokenizer.vocab_size)]


def _totals(manifest: Manifest, tokenizer: TokenizerEntry) -> tuple[int, int]:
    """The documents and the tokens of the listed files."""
    bins, width = manifest.beside_data("bin"), token_files.stored(tokenizer.dtype).itemsize
    return sum(entry.records for entry in bins), sum(entry.size for entry in bins) // width


def _write(output: str, manifest: Manifest, tokenizer: TokenizerEntry, to: Flavour, uris: list[str]) -> None:
    """Write the .bin file, the .idx file and, if there is a third address, fairseq's dictionary."""
    dtype = (
        tokenizer.dtype
        if to == "megatron"
        else token_files.id_type(tokenizer.vocab_size + _FAIRSEQ_SHIFT, to)
    )
    documents, tokens = _totals(manifest, tokenizer)
    size = tokens * token_files.stored(dtype).itemsize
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
            if len(uris) > 2:
                # Ids serve as symbols, since a token's text may hold spaces or be one that fairseq reserves.
                lines = (f"{id} {count}\n" for id, count in enumerate(counts.tolist()))
                storage.write_bytes(uris[2], "".join(lines).encode())

    def lengths() -> Iterator[np.ndarray]:
        for entry in manifest.beside_data("idx"):
            yield from token_files.read_lengths(storage.join(output, entry.path), entry.records)

    for entry in manifest.beside_data("idx"):
        for _ in _read_verified(output, entry):
            pass  # Reading to the end verifies the checksum.
    size = _INDEX_HEADER + _INDEX_BYTES_PER_DOCUMENT * documents
    with storage.Sink(uris[1], durable=True, expected_size=size) as sink:
        token_files.write_index(sink, dtype, documents, lengths, to)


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
