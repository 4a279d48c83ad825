"""Web pages and WARC files for tests."""

from corpora import article


def prose(n):
    return f"This is the story number {n}, and it goes like this: {article(n, 40)}."


def page(text, head=""):
    menu = '<nav><a href="/">Home</a> <a href="/shop">Shop</a></nav>'
    return f"<!DOCTYPE html><html><head>{head}</head><body>{menu}<main><p>{text}</p></main></body></html>"


def warc_record(kind, content, n=0, **headers):
    headers = {
        "WARC-Type": kind,
        "WARC-Record-ID": f"<urn:{n}>",
        "WARC-Date": "2025-01-01T00:00:00Z",
        "WARC-Target-URI": f"https://site{n}.example/",
        **{name.replace("_", "-"): value for name, value in headers.items()},
        "Content-Length": len(content),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"WARC/1.0\r\n{lines}\r\n".encode() + content + b"\r\n\r\n"


def response(body, n=0, http="Content-Type: text/html\r\n", status=200, **headers):
    body = body.encode() if isinstance(body, str) else body
    return warc_record("response", f"HTTP/1.1 {status} X\r\n{http}\r\n".encode() + body, n, **headers)


def crawl(texts):
    """A request and a response for each text."""
    pairs = (warc_record("request", b"GET /", n) + response(page(text), n) for n, text in enumerate(texts))
    return b"".join(pairs)
