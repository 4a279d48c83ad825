"""The libraries that find a page's main text, each with the settings that scored best."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import Literal

Name = Literal["resiliparse", "trafilatura"]
Extractor = Callable[[str], str]


@functools.cache
def load(name: Name) -> Extractor:
    """A function from HTML to its main text, which is empty if there is none."""
    return _resiliparse() if name == "resiliparse" else _trafilatura()


def _resiliparse() -> Extractor:
    from resiliparse.extract.html2text import extract_plain_text

    main_text = functools.partial(
        extract_plain_text,
        main_content=True,
        alt_texts=False,
        comments=False,
        list_bullets=False,
        post_meta=False,
    )

    def extract(html: str) -> str:
        with contextlib.suppress(TypeError):  # It raises this for a lone surrogate, which is rare.
            return main_text(html)
        return main_text(_without_surrogates(html))

    return extract


def _trafilatura() -> Extractor:
    import trafilatura

    logging.getLogger("trafilatura").setLevel(logging.CRITICAL)  # It logs each page that has no text.
    return lambda html: trafilatura.extract(_without_surrogates(html), include_comments=False) or ""


def _without_surrogates(html: str) -> str:
    """Replace lone surrogates by U+FFFD. JSON may hold them, but the parsers cannot take them."""
    return html.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
