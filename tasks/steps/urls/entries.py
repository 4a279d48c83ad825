"""What the lines of a block list mean.

An entry is a domain or a URL prefix as it was written. Its rule is the same in the spelling of `addresses`:
`example.com` for a domain, and `example.com/path` for a prefix. Only a prefix has a slash.
"""

import ipaddress
import re

from .addresses import parse_host, parse_url

# Nearly all lines of a large list are their own rule.
_PLAIN_DOMAIN = re.compile(r"(?:[a-z0-9_-]+\.)+[a-z]+")
_LONGEST_PLAIN = 253
# Joining files leaves byte-order marks and end marks inside, and copying from a page leaves invisible spaces.
_INVISIBLE = re.compile("[\ufeff\u200b\u2060\x1a]")
_COMMENT = re.compile(r"^[#!].*|\s#.*")
# In `example.com##.banner` and the like, an ad blocker hides a part of a page. That is not a comment.
_COMMENT_AFTER_DOMAIN = re.compile(r"([^/#]+)#(?![#@?$%]).*")
_AD_BLOCKER_DOMAIN = re.compile(r"\|\|([^/]+)\^")
_SUBDOMAINS = re.compile(r"(?:(?:\*|https?)://)?\*?\.([^/]+)(?:/\*?)?", re.IGNORECASE)
_NETWORK = re.compile(r"[0-9.]+/[0-9]{1,2}")
_LOCAL_NAME = re.compile(r"localhost(\.localdomain)?|local|broadcasthost|ip6-[a-z]+|0\.0\.0\.0")


def parse_line(line: str) -> dict[str, str] | None:
    """Maps each rule of the line to its entry. It is empty for a comment, and None for an unclear line."""
    if len(line) <= _LONGEST_PLAIN and _PLAIN_DOMAIN.fullmatch(line):
        return {line: line}
    line = _COMMENT.sub("", _as_one_cell(_INVISIBLE.sub("", line)))
    if commented := _COMMENT_AFTER_DOMAIN.fullmatch(line):
        line = commented[1]
    entries = line.split()
    if len(entries) > 1:  # Only a hosts file has several words: an address, and the names that lead there.
        if not _is_ip_address(entries[0]):
            return None
        entries = [entry for entry in entries[1:] if not _LOCAL_NAME.fullmatch(entry.lower())]
        if any(map(_is_ip_address, entries)):
            return None
    found = {}
    for entry in entries:
        if not (rule := rule_of(entry)):
            return None
        found[rule] = entry
    return found


def rule_of(entry: str) -> str | None:
    if len(entry) <= _LONGEST_PLAIN and _PLAIN_DOMAIN.fullmatch(entry):
        return entry
    if marked := _SUBDOMAINS.fullmatch(entry) or _AD_BLOCKER_DOMAIN.fullmatch(entry):
        return parse_host(marked[1])
    if entry.count(":") > 1 and _is_ip_address(entry):
        return parse_host(f"[{entry}]")
    entry = entry.removeprefix("*:")
    if "/" in entry:
        entry = entry.removesuffix("*")
    has_wildcard = "*" in entry.partition("?")[0]  # Real queries hold stars.
    if has_wildcard or "\ufffd" in entry or _NETWORK.fullmatch(entry) or not (address := parse_url(entry)):
        return None
    if address.path != "/":
        return address.site + address.path
    if "#" in entry:  # Without its fragment, the entry for one page would cover the whole site.
        return None
    return f"{address.site}/" if "/" in entry else address.host


def _as_one_cell(line: str) -> str:
    """The line without the quotes and the empty cells that a spreadsheet adds."""
    line = line.strip().strip(",;").strip()
    is_quoted = len(line) > 1 and line[0] == line[-1] and line[0] in "\"'"
    return line[1:-1].strip() if is_quoted else line


def _is_ip_address(word: str) -> bool:
    if word in ("0.0.0.0", "127.0.0.1"):  # A hosts file has one of these on each of millions of lines.
        return True
    if word[-1].isalpha() and ":" not in word:
        return False
    try:
        ipaddress.ip_address(word)
    except ValueError:
        return False
    return True
