"""The libraries that find a page's main text, each with the settings that scored best."""

import functools
from collections.abc import Callable
from typing import Literal

Name = Literal["resiliparse", "trafilatura"]


@functools.cache
def load(name: Name) -> Callable[[str], str | None]:
    """A function from HTML to its main text."""
    if name == "resiliparse":
        from resiliparse.extract.html2text import extract_plain_text

        left_out = {"alt_texts": False, "comments": False, "list_bullets": False, "post_meta": False}
        return lambda html: extract_plain_text(html, main_content=True, **left_out)
    import logging

    import trafilatura

    logging.getLogger("trafilatura").setLevel(logging.CRITICAL)  # It logs each page that has no text.
    return functools.partial(trafilatura.extract, include_comments=False)
