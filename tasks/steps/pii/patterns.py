"""Finds and masks e-mail addresses, public IP addresses and secret keys.

Every pattern is bounded or never backtracks, and starts with a literal or a small class, so that the time is
linear and mostly spent in a fast search.
"""

import functools
import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator

Range = tuple[int, int]
Finder = Callable[[str], Iterator[Range]]

_LETTER = "A-Za-zÀ-ÖØ-öø-ɏА-я"
_DOMAIN = re.compile(rf"@(?:[{_LETTER}0-9][{_LETTER}0-9-]{{0,62}}+\.){{1,8}}([{_LETTER}]{{2,24}}+)")
# This is matched backwards from the @. An apostrophe is taken only as in O'Brien, since most are quotes.
_MAILBOX = re.compile(rf"(?:[{_LETTER}0-9._%+-]|'(?=[OoDd](?![A-Za-z]))){{1,64}}")
# After what `_DOMAIN` found, this shows that the name goes on, as in example.org2 or example.org.中国.
_MORE_DOMAIN = re.compile(rf"[_-]{{0,63}}+[{_LETTER}0-9]|[\w-]{{0,63}}+\.\w")
_ESCAPE = re.compile(r'\\\\*+(?:u([0-9a-fA-F]{4})|([bfnrt])|(["/]))?')
_PACKAGE_VERSION = re.compile(r"@v?\d+\.\d")
# These end file names that look like addresses, such as icon@2x.png and getty@tty1.service.
_FILE_ENDINGS = re.compile("png|jpe?g|gif|svg|webp|m?js|json|css|html|txt|ya?ml|service|socket|timer", re.I)

_IPV4 = re.compile(r"[0-9](?<![0-9]{2})(?<![0-9]\.[0-9])[0-9]{0,2}(?:\.[0-9]{1,3}){3}(?!\.?[0-9])")
# Every public IPv6 address starts with 2 or 3.
_IPV6 = re.compile(
    r"[23](?<![0-9][23])(?<![0-9a-fA-F]{4}:[23])(?<!::[23])[0-9a-fA-F]{3}:[0-9a-fA-F]{0,4}:[0-9a-fA-F:]{0,31}+(?![A-Za-z0-9])"
)
_VERSION_BEFORE = re.compile(
    r"(?:(?:version|\b(?:v|ver|rev|revision|release|build|firmware|kernel|section|chapter|clause))s?"
    r"""(?: is| number)?[\s"':=.]{0,12}|§ ?|[a-z][=<>~]=|\b(?:chrome|edg|firefox|safari|opr|version)/"""
    r"|[a-z])\Z",
    re.I,
)
_VERSION_AFTER = re.compile(
    r"[-.+~_]?(?:alpha|beta|rc\d|dev\d|post\d|final|tar\b|tgz|zip\b|jar\b|exe\b)", re.I
)
_HEADING = re.compile(r"\.[ \xa0]\S")
_ABOUT_VERSIONS = re.compile(r"version|upgrad|updat|releas|install|patch", re.I)
_ABOUT_NETWORKS = re.compile(
    r"(?<![a-z])(?:ip|ipv4|ips|dns|ping|ssh|inet|src|dst|nat)(?![a-z])"
    r"|addr|server|host|gateway|proxy|resolver|connect|route|client|login|//\d|\d:\d\d|@\d",
    re.I,
)
_RESOLVERS = ("8.8.8.8", "8.8.4.4", "9.9.9.9")  # These public DNS servers look like version numbers.


def _key(prefix: str, rest: str, before: str = "[A-Za-z0-9]") -> tuple[str, re.Pattern[str]]:
    """A prefix and the pattern of its keys, which do not match right after a character of `before`."""
    start = re.escape(prefix)
    return prefix, re.compile(rf"({start}(?<!{before}{start}){rest})", re.ASCII)


# suspects.py must let every kind of key through.
_KEYS = [
    *(_key(prefix, r"[A-Z0-9]{16}\b") for prefix in ("AKIA", "ASIA")),  # AWS
    _key("AIza", r"[\w-]{35,}+"),  # Google
    *(_key(f"gh{kind}_", r"[A-Za-z0-9]{30,}+") for kind in "pousr"),  # GitHub
    _key("github_pat_", r"\w{22,}+"),
    _key("glpat-", r"[\w-]{20,}+"),
    _key("hf_", r"[A-Za-z0-9]{30,}+"),
    _key("npm_", r"[A-Za-z0-9]{36,}+"),
    _key("pypi-AgE", r"[\w-]{40,}+"),
    _key("xox", r"[abeprs]-[\w-]{10,}+"),  # Slack
    *(_key(prefix, r"(?:live|test)_[A-Za-z0-9]{16,}+") for prefix in ("sk_", "rk_")),  # Stripe
    _key("SG.", r"[\w-]{22}\.[\w-]{43}"),  # SendGrid
    # OpenAI and Anthropic. The long run tells a key from words joined by hyphens.
    _key("sk-", r"(?=[\w-]{0,80}?[A-Za-z0-9]{16})[\w-]{20,}+"),
    _key("eyJ", r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+", before=r"[\w-]"),  # a JSON Web Token
    ("://", re.compile(r"""://++[^\s/:@"'\\]{0,64}+:([^\s/@"'\\<$]{1,128}+)@""")),  # a password in a URL
    (
        "PRIVATE KEY",
        re.compile(
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
            r"(?:\s*+(?:(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]{1,80}+|[A-Za-z0-9+/=]{16,}+"
            r"|[A-Za-z0-9+/=]++(?=\s{1,32}+(?:=\S{4}\s{1,32})?-----END)))*+"
            r"(?:\s*+-----END [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)?)"
        ),
    ),
]
# This finds a value that has no known prefix, but follows a word that says what it is. The value must
# begin within `shapes.REACH` bytes of that word's start, or suspects.py would rule it out.
_ASSIGNED = re.compile(
    r"""(?:(?:(?:api|access|secret|private)[_ -]?key|secret|token|password)["']{0,8} ?[:=] ?["']{0,8}"""
    r"|bearer )(?=[\w/+-]{0,64}?[0-9])(?=[\w/+-]{0,64}?[a-z])([\w/+-]{20,}+=*+)",
    re.ASCII | re.IGNORECASE,
)
# One of these words comes just before what `_ASSIGNED` finds.
_KEYWORDS = b"key", b"secret", b"token", b"password", b"bearer "
# For suspects.py: a secret that has a long run of letters starts with or follows one of these, in any case.
NAMES_OF_SECRETS = [*(prefix.encode() for prefix, _ in _KEYS if prefix != "://"), *_KEYWORDS]
_ANY_KEYWORD = re.compile(b"|".join(_KEYWORDS))
# A short text is searched further only if it contains one of these.
_SUSPECT = re.compile(r"@|[.:][0-9a-fA-F:]|-----|[\w/+-]{15}", re.ASCII)


def mask(text: str, kinds: Collection[str], keep_domains: frozenset[str], tally: Counter[str]) -> str:
    """Replaces these kinds of data with placeholders, and counts them. `keep_domains` are in lower case."""
    # For a short text, such as most turns of a chat, one quick search saves starting all the others.
    if len(text) < 256 and not _SUSPECT.search(text):
        return text
    for kind, (find, label, placeholder) in _finders(keep_domains).items():
        if kind not in kinds:
            continue
        pieces: list[str] = []
        copied = 0
        for start, stop in _ranges(find, text):
            pieces += text[copied:start], placeholder
            tally[label] += 1
            copied = stop
        if pieces:
            text = "".join([*pieces, text[copied:]])
    return text


def _ranges(find: Finder, text: str) -> Iterator[Range]:
    """What `find` finds, in order and without overlap.

    A text may itself be JSON, as the arguments of a tool call are. So each escape is first overwritten with
    copies of the character that it stands for, which keeps all positions. Ranges grow to hold whole escapes.
    """
    seen, reached = _ESCAPE.sub(_overwritten, text) if "\\" in text else text, 0
    for start, stop in find(seen):
        while start > reached and text[start - 1] != seen[start - 1] == seen[start]:
            start -= 1
        while stop < len(text) and text[stop] != seen[stop] == seen[stop - 1]:
            stop += 1
        if stop > reached:
            yield max(start, reached), stop
            reached = stop


def _overwritten(escape: re.Match[str]) -> str:
    code, gap, mark = escape.groups()
    return (chr(int(code, 16)) if code else "\n" if gap else mark or "\\") * len(escape[0])


def _secrets(text: str) -> Iterator[Range]:
    keys = [found.span(1) for prefix, key in _KEYS if prefix in text for found in key.finditer(text)]
    # A case-insensitive search is slow, so it is run only near keywords that are found in a lowercase copy.
    lowered, reached = text.encode("ascii", "replace").lower(), 0
    # `find` is quicker than the pattern, and most texts have no keyword at all.
    first = min((place for place in map(lowered.find, _KEYWORDS) if place >= 0), default=len(lowered))
    for word in _ANY_KEYWORD.finditer(lowered, first):
        for start in range(max(reached, word.start() - 8), word.start() + 1):
            if found := _ASSIGNED.match(text, start):
                keys.append(found.span(1))
                reached = found.end()
                break
    yield from sorted(keys)


def _emails(keep_domains: frozenset[str], text: str) -> Iterator[Range]:
    reached = 0
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        mailbox = _MAILBOX.match(text[max(reached, at - 64) : at][::-1])
        if not mailbox or _FILE_ENDINGS.fullmatch(domain[1]) or _PACKAGE_VERSION.match(domain[0]):
            continue
        if keep_domains and _is_kept(domain, keep_domains):
            continue
        start = at - mailbox.end()
        while start < at and text[start] in ".-+%":
            start += 1
        if start < at and text[start:at] != "git":  # git@host is the address of a repository.
            reached = domain.end()
            yield start, reached


def _is_kept(domain: re.Match[str], keep_domains: frozenset[str]) -> bool:
    """Whether the whole of this domain is one of those to keep, or a subdomain of one."""
    if _MORE_DOMAIN.match(domain.string, domain.end()):
        return False
    labels = domain[0].removeprefix("@").lower().split(".")
    return any(".".join(labels[first:]) in keep_domains for first in range(len(labels)))


def _ip_addresses(text: str) -> Iterator[Range]:
    addresses = [
        found.span() for found in _IPV4.finditer(text) if _is_public(found[0]) and not _is_version(found)
    ]
    if ":" in text:
        for found in _IPV6.finditer(text):
            address = found[0] if found[0].endswith("::") else found[0].removesuffix(":")
            # A Python slice such as [2000::2] is spelled like an address.
            if len(address) > 9 and _is_public(address):
                addresses.append((found.start(), found.start() + len(address)))
    yield from sorted(addresses)


def _is_public(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return address.is_global and not address.is_multicast


def _is_version(found: re.Match[str]) -> bool:
    """Four small numbers are a version or a section unless the words nearby speak of networks."""
    start, stop = found.span()
    before, after = found.string[max(0, start - 40) : start], found.string[stop : stop + 24]
    if _VERSION_BEFORE.search(before) or _VERSION_AFTER.match(after):
        return True
    numbers = list(map(int, found[0].split(".")))
    if max(numbers[1:]) < 40 and not before.rpartition("\n")[2].strip(" #*") and _HEADING.match(after):
        return True
    if max(numbers[:2]) > 20 or max(numbers) > 99 or found[0] in _RESOLVERS:
        return False
    return bool(_ABOUT_VERSIONS.search(before)) or not _ABOUT_NETWORKS.search(before + found[0] + after)


@functools.lru_cache(maxsize=1)
def _finders(keep_domains: frozenset[str]) -> dict[str, tuple[Finder, str, str]]:
    """For each kind: what finds it, its name in the tally, and its placeholder."""
    # Secrets come first, since a password in a URL looks like the start of an e-mail address.
    return {
        "secret": (_secrets, "secret keys", "<SECRET_KEY>"),
        "email": (functools.partial(_emails, keep_domains), "e-mail addresses", "<EMAIL>"),
        "ip": (_ip_addresses, "IP addresses", "<IP_ADDRESS>"),
    }
