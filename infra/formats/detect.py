"""Recognising a source from its first bytes and, where those leave doubt, its name."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ..errors import DamagedSource, InputError
from ..storage import FileInfo
from . import streams
from .doubts import Doubt
from .json import layout as json_layout
from .json.layout import JsonLayout
from .options import FormatName, ReadOptions
from .registry import FORMATS
from .tables.files import table_format
from .text import csv_layout
from .text.csv_layout import CsvLayout
from .text.encoding import contradiction, find_encoding, to_utf8

_HEAD_BYTES = 1 << 16
_LONG_HEAD_BYTES = 4 << 20
_MAX_LAYERS = 3

_COMPRESSED = r"(\.(gz|gzip|bgz|zst|zstd|bz2|bzip2|xz))*$"
_CODE_OR_SETTINGS = re.compile(
    r"\.(py|ipynb|sh|bat|ps1|js|css|sql|ya?ml|toml|ini|cfg|conf|log|html?|xml|svg|rtf|cff|bib)" + _COMPRESSED,
    re.IGNORECASE,
)
_HTML = re.compile(rf"\.({FORMATS['html'].suffixes}){_COMPRESSED}", re.IGNORECASE)
_CRAWL_INDEX = re.compile(r"\.cdxj?" + _COMPRESSED, re.IGNORECASE)
_ADVICE_FOR_PAGES = "add the step `extract` to read the main text"
_UNSUPPORTED = {
    "a spreadsheet or an office document; save it as CSV or text": (
        rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)"
    ),
    "an archive of files; unpack it": rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar(\0|  \0)",
    "compressed with LZ4; use gzip, zstd, bzip2 or xz": rb"\x04\x22\x4d\x18",
    "a PDF; extract its text": rb"%PDF-\d",
}
# These formats may have any encoding, and a user who names one of them is always believed.
_FREE_TEXT_FORMATS = ("csv", "text", "doc")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


class NotData(InputError):
    """A file is in none of the supported formats."""

    def __init__(self, uri: str, reason: str) -> None:
        super().__init__(uri, reason)
        self.uri = uri
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.uri} cannot be read as data: it is {self.reason}."


@dataclass(frozen=True)
class Format:
    """All that reading a source depends on, besides the options."""

    name: FormatName
    direct: bool = False  # the file itself can be read by range
    compression: tuple[str, ...] = ()  # the outermost layer first
    encoding: str = "utf-8"
    lone_cr: bool = False  # lines end in CR alone
    json: JsonLayout | None = None
    csv: CsvLayout | None = None
    doubts: tuple[Doubt, ...] = ()  # those that its first bytes raise; reading it may find more

    @property
    def tabular(self) -> bool:
        return FORMATS[self.name].is_table

    @property
    def is_stream(self) -> bool:
        """Whether its records come as JSON Lines that can only be made from the start of the file onward."""
        return not (self.direct or self.tabular)


def detect(
    file: FileInfo, options: ReadOptions, text_fields: Sequence[str] = (), page_formats: Collection[str] = ()
) -> Format:
    """Find out how a file must be read.

    Raises NotData for an unsupported file, InputError for an ambiguous one, or DamagedSource.
    `text_fields` are those that the user named. They decide whether a JSON object is a record or a wrapper.
    Of the formats that hold web pages, only the `page_formats` are read.
    """
    uri = file.uri
    compression: tuple[str, ...] = ()
    head = streams.read_head(uri, compression, _HEAD_BYTES)
    while len(compression) < _MAX_LAYERS and (layer := streams.compression_of(head)):
        compression += (layer,)
        head = streams.read_head(uri, compression, _HEAD_BYTES)
    if not head:
        return Format("jsonl", not compression, compression)
    claimed = options.format or _claimed_by_name(uri)
    if table := table_format(head):
        # An Arrow file is always staged, since pyarrow tells the size of a batch only by loading it.
        return Format(table, table == "parquet" and not compression, compression)
    for reason, magic in _UNSUPPORTED.items():
        if re.match(magic, head, re.DOTALL):
            if _claimed_by_name(uri):
                raise InputError(f"Despite its name, {uri} is {reason}.")
            raise NotData(uri, reason)
    if head.startswith(b"version https://git-lfs."):
        raise InputError(f"{uri} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
    if page_formats and (name := _page_format(uri, head, options, page_formats)):
        return Format(name, compression=compression, doubts=_page_doubts(name, head, options))
    if options.format and FORMATS[options.format].holds_pages:
        raise InputError(f"read.format={options.format} is for web pages: {_ADVICE_FOR_PAGES}.")
    if (
        not claimed
        and _CODE_OR_SETTINGS.search(uri)
        and not _format_by_signature(head.decode("utf-8-sig", "replace"))
    ):
        reason = "code, markup, a log or settings; --set read.format=text would read it as text"
        raise NotData(uri, f"{reason}, or {_ADVICE_FOR_PAGES}" if _HTML.search(uri) else reason)
    # Very long records leave too few lines in a short head to judge by.
    if len(head) >= _HEAD_BYTES and head.count(b"\n") < 3:
        head = streams.read_head(uri, compression, _LONG_HEAD_BYTES)
    found = _detect_text(uri, head, claimed, options, compression, text_fields)
    if found.json and found.json.key and not options.records_key and len(head) == _HEAD_BYTES:
        # An object's own text may come after its list. One that ends this early could be a single document.
        whole = streams.read_head(uri, compression, _LONG_HEAD_BYTES)
        if len(whole) < _LONG_HEAD_BYTES:
            found = _detect_text(uri, whole, claimed, options, compression, text_fields)
    return replace(found, doubts=_encoding_doubts(head, found.encoding, options))


def _page_format(uri: str, head: bytes, options: ReadOptions, wanted: Collection[str]) -> FormatName | None:
    """The format of a file that holds web pages, or None for any other file.

    Saved pages often have no extension, or one such as .php, so their content counts too.
    """
    if options.format:
        return options.format if options.format in wanted else None
    text, claimed = head.decode("utf-8-sig", "replace"), _claimed_by_name(uri, wanted)
    if claimed == "wet" and _format_by_signature(text):
        return None
    if "warc" in wanted and FORMATS["warc"].load().recognises(text):
        return "warc"
    if _format_by_signature(text):
        return None
    if claimed == "warc":
        raise DamagedSource(uri, "it does not begin as WARC files do")
    if _CRAWL_INDEX.search(uri):
        raise NotData(uri, "the index of a WARC file")
    if "html" in wanted and claimed in (None, "text") and FORMATS["html"].load().recognises(text):
        return "html"
    return claimed if claimed in wanted else None


def _page_doubts(name: FormatName, head: bytes, options: ReadOptions) -> tuple[Doubt, ...]:
    return _encoding_doubts(head, options.encoding, options) if options.encoding and name == "html" else ()


def _encoding_doubts(head: bytes, encoding: str, options: ReadOptions) -> tuple[Doubt, ...]:
    if options.encoding:
        other = contradiction(head, options.encoding)
        return (Doubt("other encoding", other),) if other else ()
    # UTF-8 can be checked, and plain "utf-16" and "utf-32" had a byte-order mark. Any other may be wrong.
    return () if encoding in ("utf-8", "utf-16", "utf-32") else (Doubt("guessed encoding", encoding),)


def _detect_text(
    uri: str,
    head: bytes,
    claimed: FormatName | None,
    options: ReadOptions,
    compression: tuple[str, ...],
    text_fields: Sequence[str],
) -> Format:
    # JSON and WET are Unicode by definition, so there a byte that suggests a code page is only damage.
    # Not asking chardet about plain JSON also spares the driver 25 MB of its models.
    plain_json = not options.encoding and json_layout.looks_like_json(head.decode("utf-8-sig", "replace"))
    encoding = "utf-8" if plain_json else find_encoding(head, options.encoding)
    unicode = encoding if options.encoding or encoding.startswith("utf") else "utf-8"
    text = b"".join(to_utf8(iter([head]), unicode)).decode(errors="replace")
    lone_cr = text.count("\r") > 2 * text.count("\n")
    lines = text.replace("\r", "\n") if lone_cr else text
    if options.format and options.format in _FREE_TEXT_FORMATS:
        name = options.format
    else:
        name = _text_format(uri, lines, claimed, options)
    found = Format(name, compression=compression, encoding=unicode, lone_cr=lone_cr)
    if name in _FREE_TEXT_FORMATS:
        _check_is_text(uri, text, claimed)
        if unicode == "utf-8" and len(head) == _HEAD_BYTES and head.isascii():
            # The first accented letter may come later in the file.
            encoding = find_encoding(streams.read_head(uri, compression, _LONG_HEAD_BYTES), options.encoding)
        found = replace(found, encoding=encoding)
        return replace(found, csv=csv_layout.find_layout(uri, text, options)) if name == "csv" else found
    if name != "json":
        return found
    named_lines = claimed == "jsonl"
    if options.format != "jsonl" and (
        layout := json_layout.find_layout(uri, lines, named_lines, options.records_key, text_fields)
    ):
        return replace(found, name="json", json=layout)
    return replace(found, name="jsonl", direct=unicode == "utf-8" and not (compression or lone_cr))


def _text_format(uri: str, text: str, claimed: FormatName | None, options: ReadOptions) -> FormatName:
    """The format of a text file. "json" stands for JSON Lines too, which the caller tells apart."""
    if not text.strip() or json_layout.looks_like_json(text):
        return "json"
    if name := _format_by_signature(text):
        return name
    if re.match(r"\s*WARC/\d\.\d+\r?\n", text):
        raise NotData(
            uri,
            f"a WARC or WAT file, with no extracted text; use the crawl's WET files, or {_ADVICE_FOR_PAGES}",
        )
    if claimed not in (None, "text") and re.match(r"\s*<(!doctype html|html|\?xml)", text, re.IGNORECASE):
        raise DamagedSource(uri, "it holds a web page, as a failed download does")
    if claimed in ("json", "jsonl"):
        if not re.search(r"^\s?[\[{]", text, re.MULTILINE):
            _check_is_text(uri, text, claimed)
        return "csv" if not options.format and csv_layout.looks_like_table(text) else "json"
    if claimed == "csv" or csv_layout.looks_like_table(text):
        return "csv"
    if claimed not in (None, "text"):
        raise DamagedSource(uri, f"it does not begin as {claimed} files do")
    return "text"


def _format_by_signature(text: str) -> FormatName | None:
    for name, entry in FORMATS.items():
        if entry.has_signature and entry.load().recognises(text):
            return name
    return None


def _check_is_text(uri: str, text: str, claimed: FormatName | None) -> None:
    sample = text[:_HEAD_BYTES]
    if len(_CONTROL.findall(sample)) > 1 + len(sample) // 50:
        if claimed:
            raise DamagedSource(uri, f"it holds binary data, not {claimed}, or it needs read.encoding")
        raise NotData(uri, "a binary file in no supported format")


def _claimed_by_name(uri: str, page_formats: Collection[str] = ()) -> FormatName | None:
    """The format that the file's extension suggests."""
    for name, entry in FORMATS.items():
        if entry.holds_pages and name not in page_formats:
            continue
        if entry.suffixes and re.search(rf"\.({entry.suffixes}){_COMPRESSED}", uri, re.IGNORECASE):
            return name
    return None
