"""Common Crawl's text extracts: WARC files whose `conversion` records each hold the text of a page."""

from collections.abc import Iterator

from ...errors import DamagedSource, InputError
from ..options import ReadOptions
from ..rejection import rejection_line, too_large
from .plain_text import text_line
from .warc_records import FIELDS, BrokenFraming, kinds_in, warc_records

_FIELDS = {**FIELDS, "language": "warc-identified-content-language"}


def recognises(head: str) -> bool:
    return (kinds := kinds_in(head)) is not None and ("conversion" in kinds or kinds <= {"warcinfo"})


def record_lines(uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions) -> Iterator[bytes]:
    limit, records, others = options.max_record_size, 0, 0
    try:
        for record in warc_records(blocks):
            if record.kind != "conversion":
                if record.kind != "warcinfo":
                    others += 1
                continue
            if record.length > limit:
                yield rejection_line(too_large(limit), record.read(1024))
            else:
                fields = {name: record.headers[key] for name, key in _FIELDS.items() if key in record.headers}
                yield text_line(record.read(limit), fields)
            records += 1
    except BrokenFraming as error:
        raise DamagedSource(uri, f"after record {records:,}, {error}") from None
    if others and not records:
        raise InputError(f"{uri} is a WARC file with no extracted text. Use the crawl's WET files.")
