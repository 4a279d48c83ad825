"""One spelling for each URL, so that pages and the entries of lists can be compared as strings."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import unquote

import idna

# Browsers read a backslash as a slash. Without the slashes, `name@host` is more likely an e-mail address.
_URL = re.compile(
    r"(?P<start>(?:[a-z][a-z0-9+.-]*:)?//(?:[^/\\?#]*@)?)?"
    r"(?P<host>\[[0-9a-f:.]+\]|[^/\\?#:@]{1,1000})(?::[0-9]*)?(?P<rest>[/\\?#].*)?",
    re.IGNORECASE | re.DOTALL,
)
_NAME = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_LONGEST_NAME = 253
_WWW = re.compile(r"www[0-9]*\.(?=.+\.)")


class Address(NamedTuple):
    host: str  # In lower-case ASCII.
    path: str  # It starts with a slash, includes the query, and is decoded and in lower case.

    def domains(self) -> list[str]:
        """The host and all domains above it."""
        found = [host := self.host]
        while host := host.partition(".")[2]:
            found.append(host)
        return found

    @property
    def site(self) -> str:
        """The host as URL prefixes see it, which is without `www.`."""
        www = _WWW.match(self.host)
        return self.host[www.end() :] if www else self.host


def parse_url(url: str) -> Address | None:
    """The URL's address, or None if it names no host. Without a scheme, a host's name must have a dot."""
    url = url.strip()
    if url.startswith("<") and url.endswith(">"):
        url = url[1:-1]
    if not (parts := _URL.fullmatch(url)) or not (host := parse_host(parts["host"])):
        return None
    if not (parts["start"] or "." in host or ":" in host):
        return None
    path = (parts["rest"] or "").partition("#")[0].replace("\\", "/").removeprefix("/")
    # Escapes that are not UTF-8 must stay distinct from each other.
    return Address(host, "/" + unquote(path, errors="backslashreplace").casefold())


def parse_host(host: str) -> str | None:
    try:
        if host.startswith("[") and host.endswith("]"):
            return f"[{ipaddress.IPv6Address(host[1:-1])}]"
        host = unquote(host)
        host = (host.lower() if host.isascii() else _in_punycode(host)).removesuffix(".")
        if host.rpartition(".")[2].isdigit():  # No domain ends in a number, so none can cover an address.
            return str(ipaddress.IPv4Address(host))
    except ValueError:
        return None
    return host if len(host) <= _LONGEST_NAME and _NAME.fullmatch(host) else None


def _in_punycode(host: str) -> str:
    """The host in ASCII. `idna.encode` would refuse real names, such as those with `_` or an emoji."""
    labels = idna.uts46_remap(host, std3_rules=False).split(".")
    return ".".join(
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in labels
    )
