"""What the driver knows about a tokenizer. It only reads the JSON, as a built one can take hundreds of MB."""

import difflib
import functools
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from ....infra.errors import InputError
from ....infra.output.manifest import TokenizerEntry
from ....infra.output.token_files import id_type
from ....infra.shards import cache_key
from ....infra.sizes import MB
from ....infra.storage import checksums
from .fetch import MAIN, TEMPLATE_FILES, fetch

# A byte-level vocabulary spells the unprintable bytes with the characters from U+0100 on.
BYTE_LEVEL = {byte: 256 + n for n, byte in enumerate([*range(33), *range(127, 161), 173])}

_USUAL_EOS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<|eos|>", "<EOS>", "[SEP]")
_FULL_STOPS = ".!?。！？।؟"
_CLOSERS = "\"')]”’»」』）\n "
# A built tokenizer takes this much for each entry of its vocabulary. A Unigram model also keeps a trie.
_ENTRY_BYTES, _UNIGRAM_ENTRY_BYTES = 650, 1400
_LIBRARY = 15 * MB
# Raise this when the same ids would get another mask.
_MASK_ALGORITHM = 1


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]


class _Added(msgspec.Struct):
    id: int
    content: str
    special: bool = False


class _File(msgspec.Struct):
    model: _Model
    added_tokens: list[_Added] = []
    post_processor: dict[str, Any] | None = None


@dataclass(frozen=True)
class TokenizerSpec:
    entry: TokenizerEntry
    packed: bytes = field(repr=False)  # This is tokenizer.json, so that workers need not fetch it.
    special_tokens: tuple[str, ...]
    templates: dict[str, str]  # The chat templates, by name.
    named_tokens: dict[str, str]  # The variables of the templates, such as bos_token.
    resident: int  # The bytes that it takes in a worker once it is built.
    control: bool = False  # Whether the special tokens that a record spells out get their ids.

    @functools.cached_property
    def key(self) -> str:
        key = cache_key(self.entry.checksum, self.entry.eos, self.templates, self.named_tokens, self.control)
        return cache_key(key, self.entry.mask, _MASK_ALGORITHM) if self.entry.mask else key

    def __hash__(self) -> int:
        return hash(self.key)


def read_spec(
    name: str, eos: str | None, control: bool = False, mask: Literal["assistant"] | None = None
) -> TokenizerSpec:
    """Fetch and check a tokenizer, without building it."""
    files = fetch(name)
    try:
        file = msgspec.json.decode(files[MAIN], type=_File)
    except ValueError as error:
        raise InputError(f"tokenize.tokenizer: {name} is not a Hugging Face {MAIN} ({error}).") from None
    vocab, added = file.model.vocab, file.added_tokens
    ids = vocab if isinstance(vocab, dict) else {token: n for n, (token, _) in enumerate(vocab)}
    ids |= {token.content: token.id for token in added}
    special = {token.content: token.id for token in added if token.special}
    settings = _settings(name, files, "special_tokens_map.json") | {
        key: value for key, value in _settings(name, files, "tokenizer_config.json").items() if value
    }
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        settings |= extra
    named = _named_tokens(settings)
    if eos is None:
        eos = _default_eos(name, files, file, named, special)
    if eos not in ids:
        nearest = difflib.get_close_matches(eos, special, n=5, cutoff=0)
        hint = f" Its special tokens include {', '.join(map(repr, nearest))}." if nearest else ""
        raise InputError(f"tokenize.eos: {eos!r} is not a token of {name}.{hint}")
    templates, size = _templates(settings, files), max(ids.values()) + 1
    entry = TokenizerEntry(
        name=name,
        checksum=checksums.of_blocks([files[MAIN]]),
        dtype=id_type(size),
        vocab_size=size,
        eos=eos,
        eos_id=ids[eos],
        special_ids=sorted({ids[eos], *special.values()}),
        sentence_end_ids=_sentence_ends(ids, byte_level=b'"ByteLevel"' in files[MAIN]),
        chat_template=bool(templates),
        mask=mask,
    )
    resident = _LIBRARY + len(ids) * (_UNIGRAM_ENTRY_BYTES if isinstance(vocab, list) else _ENTRY_BYTES)
    tokens = tuple(dict.fromkeys([*special, eos]))
    return TokenizerSpec(entry, zlib.compress(files[MAIN], 1), tokens, templates, named, resident, control)


def _named_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """The tokens that the settings name, such as `bos_token`. Each is given as a string or as an object."""
    named = {}
    for key, value in sorted(settings.items()):
        text = value.get("content") if isinstance(value, dict) else value
        if key.endswith("_token") and isinstance(text, str):
            named[key] = text
    return named


def _default_eos(
    name: str, files: dict[str, bytes], file: _File, named: dict[str, str], special: dict[str, int]
) -> str:
    model_ids = _settings(name, files, "config.json").get("eos_token_id")
    if not isinstance(model_ids, list):
        model_ids = [model_ids]
    candidates = (
        named.get("eos_token"),
        *_appended(file.post_processor or {}),
        *(token for id in model_ids for token in special if special[token] == id),
        *(token for token in _USUAL_EOS if token in special),
    )
    if (eos := next(filter(None, candidates), None)) is None:
        raise InputError(f"{name} names no EOS token. Choose one with --set tokenize.eos=TOKEN.")
    return eos


def _settings(name: str, files: dict[str, bytes], file: str) -> dict[str, Any]:
    try:
        return dict(json.loads(files.get(file, "{}")))
    except (ValueError, TypeError) as error:
        raise InputError(f"tokenize.tokenizer: the {file} of {name} is damaged ({error}).") from None


def _appended(processor: dict[str, Any]) -> Iterator[str]:
    """The token that a post-processor ends each text with."""
    for inner in reversed(processor.get("processors", [])):
        yield from _appended(inner)
    if "sep" in processor:
        yield processor["sep"][0]
    for last in processor.get("single", [])[-1:]:
        if "SpecialToken" in last:
            yield last["SpecialToken"]["id"]


def _templates(settings: dict[str, Any], files: dict[str, bytes]) -> dict[str, str]:
    """Templates in files of their own replace those in the settings."""
    own = {
        name: files[file].decode(errors="replace") for file, name in TEMPLATE_FILES.items() if files.get(file)
    }
    if "default" in own:
        return own
    given = settings.get("chat_template") or {}
    if isinstance(given, list):
        given = {entry["name"]: entry["template"] for entry in given}
    return (given if isinstance(given, dict) else {"default": given}) | own


def _sentence_ends(ids: dict[str, int], byte_level: bool) -> list[int]:
    """Tokens that end in a full stop, or in one and then closing quotes and the like."""

    def any_of(marks: str) -> str:
        spelled = (mark.encode().decode("latin-1").translate(BYTE_LEVEL) for mark in marks)
        return f"(?:{'|'.join(map(re.escape, spelled if byte_level else marks))})"

    ends = re.compile(f"{any_of(_FULL_STOPS)}{any_of(_CLOSERS)}*(?:</w>)?\\Z").search
    return sorted(number for token, number in ids.items() if ends(token))
