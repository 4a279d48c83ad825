"""The index page of a folder on an HTTP server."""

import contextlib
import errno
import html.parser
import re
from dataclasses import dataclass
from urllib.parse import urljoin, urlsplit

from .addresses import is_within
from .web_requests import address_of, get, is_page, with_retries

_LARGEST_PAGE = 64 << 20
_PAGE_NUMBER = re.compile(r"(^|&)(page|p|offset|start|marker|cursor)=(?![01]?(&|\Z))", re.IGNORECASE)


@dataclass(frozen=True)
class Index:
    """What a folder's page links to inside that folder."""

    children: dict[str, bool]  # Each address, and whether it is a folder itself.
    has_more_pages: bool = False


def read_index(folder: str) -> Index:
    def read_links() -> tuple[str, _Links]:
        links = _Links()
        with get(f"{folder}/") as response:
            for text in response.iter_text() if is_page(response) else ():
                if response.num_bytes_downloaded > _LARGEST_PAGE:
                    raise OSError(errno.EIO, "its index page is over 64 MB; name the files", folder)
                links.feed(text)
        links.has_next |= "next" in response.links
        return str(response.url), links

    page, links = with_retries(folder, read_links)
    # Some servers send every unknown address to a page above it.
    if not (base := address_of(page)) or (base != folder and is_within(folder, base)):
        return Index({})
    children: dict[str, bool] = {}
    has_more_pages = links.has_next
    for link in links.found:
        with contextlib.suppress(ValueError):  # The link is not an address.
            target = urlsplit(urljoin(page, link.strip()))
            if (uri := address_of(target.geturl())) == base:
                has_more_pages |= bool(_PAGE_NUMBER.search(target.query))
            elif uri and is_within(uri, base):
                name, deeper, _ = uri.removeprefix(f"{base}/").partition("/")
                children[f"{folder}/{name}"] = bool(deeper) or target.path.endswith("/")
    children.pop(f"{folder}/", None)
    return Index(children, has_more_pages)


class _Links(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []
        self.has_next = False  # Whether a link is marked as leading to the next page.

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        self.has_next |= attributes.get("rel") == "next"
        if tag == "a" and (link := attributes.get("href")):
            self.found.append(link)
