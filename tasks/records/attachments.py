"""Images, sounds and files, inside a turn or in a field beside the turns."""

import base64
import hashlib
from typing import Any

from ...infra.formats.field_names import ATTACHMENTS, RARE_ATTACHMENTS
from ...infra.formats.json import codec as json_codec
from .example import Attachment
from .values import canonical, decoded, from_cell, is_filled

# The `type` of a part, or the key of a part that has no type.
_KINDS = {
    **ATTACHMENTS,
    **{f"input_{kind}": kind for kind in ("image", "audio", "video", "file")},
    "image_file": "image",
    "output_audio": "audio",
    **dict.fromkeys(("file", "document", "inline_data", "inlineData", "file_data", "fileData"), "file"),
}
_DATA_KEYS = ("bytes", "data", "base64", "file_data")
_ADDRESS_KEYS = ("url", "uri", "file_uri", "fileUri", "path", "file_id")
_SOURCE_KEYS = (*_DATA_KEYS, *_ADDRESS_KEYS, *_KINDS, "source", "value")
_MEDIA_TYPE_KEYS = ("mime_type", "mimeType", "media_type")
_TECHNICAL_KEYS = ("type", "id", "name", "filename", "format", "detail", *_MEDIA_TYPE_KEYS)
_LONGEST_ADDRESS = 2000


def kind_of_part(part: dict[str, Any]) -> str | None:
    """The kind of attachment that this part of a turn is, if it is one."""
    if (label := decoded(part.get("type"))) is None:
        # A string under one of these keys is the text of a passage, or names the file that a text is from.
        keys = (key for key in part if key not in ("document", "file") or isinstance(part[key], dict))
        return next((_KINDS[key] for key in keys if key in _KINDS and is_filled(part[key])), None)
    if label == "document" and document_text(part):
        return None
    return _KINDS.get(label) if isinstance(label, str) else None


def document_text(part: dict[str, Any]) -> Any:
    """The words of a document block that holds text rather than a file."""
    source = part.get("source")
    if isinstance(source, dict) and decoded(source.get("type")) in ("text", "content"):
        return source.get("data") or source.get("content")
    return None


def other_keys(part: dict[str, Any]) -> list[str]:
    """The keys of an attachment that neither hold its file nor say how to read that."""
    return [key for key in part if key not in _SOURCE_KEYS and key not in _TECHNICAL_KEYS]


def captions(part: dict[str, Any]) -> list[str]:
    """The keys of an attachment that hold words."""
    return [key for key in other_keys(part) if part[key] and isinstance(decoded(part[key]), str)]


def is_bare_attachment(part: dict[str, Any]) -> bool:
    """Whether it holds nothing but the bytes or the address of an attachment, as in Gemini's parts."""
    filled = [value for value in part.values() if value is not None]
    return len(filled) == 1 and isinstance(filled[0], dict) and bool(kind_of_part(part))


def from_part(part: dict[str, Any], kind: str) -> Attachment:
    """The attachment that a part of a turn holds. Its media type, if it has one, overrides `kind`."""
    for holder in filter(lambda value: isinstance(value, dict), (part, *part.values())):
        family = str(holder.get("mime_type") or holder.get("mimeType")).partition("/")[0]
        if family in ("image", "audio", "video"):
            kind = family
    left_out = ("type", *captions(part))
    return Attachment(kind, _source({key: value for key, value in part.items() if key not in left_out}))


def from_field(name: str, value: Any) -> list[Attachment]:
    return [attachment for attachment, _ in with_values(name, value)]


def with_values(name: str, value: Any) -> list[tuple[Attachment, Any]]:
    """Each attachment of a field, and the value that holds it."""
    value = from_cell(value) if isinstance(value, str) else value
    is_several = isinstance(value, list) and not any(isinstance(item, int | float) for item in value[:1])
    kind = ATTACHMENTS.get(name) or RARE_ATTACHMENTS[name]
    items = value if is_several else [value]
    return [(Attachment(kind, source), item) for item in items if (source := _source(item))]


def as_typed_part(part: dict[str, Any], kind: str) -> dict[str, Any]:
    """The part as `{"type": "image", "image": ...}`, with an address or a data URL and then its other keys.

    A part that this cannot hold without loss, such as one with both bytes and a path, stays as it is.
    """
    value: Any = part
    key, others = "", dict[str, Any]()
    while isinstance(value, dict):
        filled = {name: item for name, item in value.items() if is_filled(item) and name != "type"}
        sources = [name for name in filled if name in _SOURCE_KEYS]
        if not sources and value is part:  # It only marks the place of an attachment beside the turns.
            return {"type": kind, **filled}
        if len(sources) != 1 or "array" in filled or others.keys() & filled.keys():
            return part
        value = filled.pop(key := sources[0])
        others |= filled
    if isinstance(value, bytes):
        value, key = base64.b64encode(value).decode(), "data"
    if not isinstance(value, str):
        return part
    if key in _DATA_KEYS and not value.startswith("data:"):
        named = next((others.pop(name) for name in _MEDIA_TYPE_KEYS if name in others), None)
        guessed = f"{kind}/{others['format']}" if "format" in others else "application/octet-stream"
        value = f"data:{named or guessed};base64,{value}"
    return {"type": kind, kind: value, **others}


def _source(value: Any) -> str:
    """What identifies an attachment: a digest of its bytes if there are any, and otherwise its address.

    The bytes come first because tables often give every picture the same file name.
    """
    if isinstance(value, dict):
        # Samples of a sound, with a path beside them, are told apart by the samples.
        key = next((key for key in ("array", *_SOURCE_KEYS) if is_filled(value.get(key))), None)
        if key in _DATA_KEYS and isinstance(value[key], str | bytes):
            return _digest(value[key])
        if key:
            return _source(value[key])
    if isinstance(text := decoded(value), str):
        is_address = len(text) <= _LONGEST_ADDRESS and text.isprintable() and not text.startswith("data:")
        return text if is_address else _digest(value)
    if isinstance(value, bytes):
        return _digest(value)
    return _digest(json_codec.encode(value).encode()) if is_filled(value := canonical(value)) else ""


def _digest(data: str | bytes) -> str:
    """Base64 text has the digest of the bytes that it spells."""
    if isinstance(data, str):
        try:
            data = base64.b64decode(data.rpartition(";base64,")[2], validate=True)
        except ValueError:
            data = str(data).encode(errors="surrogatepass")
    return "sha256:" + hashlib.sha256(data).hexdigest()
