"""The spelling of locations: local paths, and addresses such as s3://, hf:// and https://.

Nothing here contacts a server. Locations end up in manifests, logs and the audit, so one that holds a secret
is refused, and no message repeats it.
"""

import os
import re
from urllib.parse import quote, unquote

from ..errors import InputError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+._-]*)://")
_LOCAL_SCHEMES = re.compile(r"\A((file|local)://)+", re.IGNORECASE)
_WEB = ("http", "https")
# These file systems of fsspec wrap another location, or exist only inside one process.
_INDIRECT = {
    *("async_wrapper", "asynclocal", "asyncwrapper", "blockcache", "cached", "dask", "data", "dir"),
    *("dvc", "filecache", "generic", "git", "libarchive", "memory", "pyscript", "reference", "simplecache"),
    *("tar", "zip"),
}
_CHAIN = re.compile(r"[\w+.-]+::.*://|(simplecache|filecache|blockcache|cached)::", re.DOTALL)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")
_QUERY = re.compile(r"\?[\w.%-]+=")
_SIGNED_QUERY = re.compile(r"\?(.*&)?(x-amz-[\w-]+|AWSAccessKeyId|Signature)=", re.IGNORECASE)
_DOWNLOAD_BUTTON = re.compile(r"\?download=(1|true)\Z")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def scheme_of(uri: str) -> str | None:
    return found[1].lower() if (found := _SCHEME.match(uri)) else None


def is_local(uri: str) -> bool:
    return not _SCHEME.match(uri)


def is_s3(uri: str) -> bool:
    return uri.startswith("s3://")


def is_web(uri: str) -> bool:
    return scheme_of(uri) in _WEB


def join(base: str, *names: str) -> str:
    return "/".join([base.rstrip("/"), *names])


def name_of(uri: str) -> str:
    """The last part of a location, as it would be called on a disk. Only the web escapes names."""
    name = uri.rpartition("/")[2]
    return unquote(name, errors="surrogateescape") if is_web(uri) else name


def parent(uri: str) -> str | None:
    """The folder that holds a location. The root, a bucket, a host and a repository on the Hub have none."""
    if is_local(uri):
        return None if uri == "/" else os.path.dirname(uri)
    parts = uri.split("/")[2:]
    top = 1  # How many parts after the scheme name the topmost folder.
    if scheme_of(uri) == "hf":
        top = 3 if parts[0] in ("datasets", "spaces", "models", "buckets") else 2
        if re.search(r"@refs/(convert|pr)/", uri):  # These names of revisions have two slashes.
            top += 2
    return uri.rpartition("/")[0] if len(parts) > top else None


def absolute(location: str) -> str:
    """The canonical form of a location: an absolute path, or an address without a trailing slash."""
    location = _LOCAL_SCHEMES.sub("", location)
    refuse_secrets(location)
    if _CHAIN.match(location):
        raise _chain_error()
    if not (scheme := scheme_of(location)):
        return os.path.abspath(os.path.expanduser(location))
    host, _, path = location.partition("://")[2].partition("/")
    if scheme == "s3":
        if not re.fullmatch(r"[\w.-]+", host):
            raise InputError(
                f"{location} names no bucket. Write s3://BUCKET/KEY; AWS_ENDPOINT_URL sets the server."
            )
        return f"s3://{host}/{path}".rstrip("/")
    if "::" in path or ("::" in host and not _HOST_AND_PORT.fullmatch(host)):
        raise _chain_error()
    if scheme in _INDIRECT:
        raise InputError(
            f"{scheme}:// locations are not supported. Give the files where workers can read them."
        )
    if scheme in _WEB:
        host = _web_host(scheme, host)
        path = _web_path(_DOWNLOAD_BUTTON.sub("", path))
    elif not host:
        raise InputError(f"{location} names no bucket, host or repository after {scheme}://.")
    if _may_climb(uri := f"{scheme}://{host}/{path}".rstrip("/")):
        raise InputError(f"{uri!r} is not allowed: an address cannot hold . or .. or a control character.")
    return uri


def writable(location: str, role: str) -> str:
    """Like `absolute`, for a place that Shardwise writes to. `role` names it in the message."""
    if is_local(uri := absolute(location)) or is_s3(uri):
        return uri
    raise InputError(
        f"The {role} cannot be {uri}: {scheme_of(uri)}:// is supported for inputs only. "
        "Give a local path or an s3:// URI."
    )


def refuse_secrets(location: str) -> None:
    """Raise InputError if a location holds a password, a token, or a query that could be a signature."""
    for found in _SCHEME.finditer(location):  # A chain of addresses has several.
        scheme, rest = found[1].lower(), location[found.end() :]
        host = rest.partition("/")[0]
        # A password may hold a slash, and on the web even a user's name alone is often a token.
        has_password = ":" in host and "@" in rest and not _HOST_AND_PORT.fullmatch(host)
        if scheme == "s3":
            if (":" in host and "@" in rest) or _SIGNED_QUERY.search(rest):
                raise InputError(
                    "An s3:// URI cannot hold keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                )
        elif has_password or (scheme in _WEB and "@" in host):
            place = "~/.netrc" if scheme in _WEB else "the environment, as its fsspec package describes"
            raise InputError(
                f"The {scheme}:// address holds a password or a token, which would be stored in the output. "
                f"Put that in {place}."
            )
        elif _has_query(scheme, rest):
            raise InputError(
                f"The address {scheme}://{re.split('[?#]', rest)[0]} is followed by a query, which may "
                "be secret and would be stored in the output. Leave out ? or # and the rest. For a signed "
                "link, give the bucket's own address with its keys in the environment, or download the file."
            )


def _has_query(scheme: str, rest: str) -> bool:
    """`rest` is what follows `://`. Outside the web, a question mark alone is a wildcard."""
    if scheme in _WEB:
        return bool(re.search(r"[?#]", _DOWNLOAD_BUTTON.sub("", rest)))
    return bool(_QUERY.search(rest))


def is_within(uri: str, root: str) -> bool:
    """Whether an absolute location is `root` or lies in it, once symbolic links are followed."""
    if is_local(uri) and is_local(root):
        uri, root = os.path.realpath(uri), os.path.realpath(root)
    elif is_local(uri) or is_local(root) or _may_climb(uri):
        return False
    return f"{uri}/".startswith(f"{root.rstrip('/')}/")


def _may_climb(uri: str) -> bool:
    """Whether some server, proxy or library could take a part of an address for . or .. and resolve it.

    They decode percent signs, at times twice, drop tabs and line breaks, take a backslash for a slash, and
    end a name at ; or ?. The Hub's client puts the revision after an @ into a path.
    """
    while (decoded := unquote(uri)) != uri:
        uri = decoded
    return bool(_CONTROL.search(uri) or re.search(r"[/\\@]\.\.?([/\\;?#]|\Z)", uri))


def _chain_error() -> InputError:
    return InputError(
        "Addresses that are chained with :: are not supported. Give the files' own address. "
        "Shardwise unpacks gzip, zstd, bzip2 and xz itself, but an archive must be unpacked first."
    )


def _web_host(scheme: str, host: str) -> str:
    if not _HOST_AND_PORT.fullmatch(host):
        raise InputError(f"The {scheme}:// address names no valid host. Write {scheme}://HOST/PATH.")
    return host.lower().removesuffix(":443" if scheme == "https" else ":80")


def _web_path(path: str) -> str:
    """One spelling for a path, whether it was typed or came from a link, so that globs match links."""

    def respell(escape: re.Match[str]) -> str:
        plain = unquote(escape[0])
        return plain if re.fullmatch(r"[\w.~=,@-]", plain, re.ASCII) else escape[0].upper()

    path = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", path)
    return re.sub(r"%..", respell, quote(path, safe="/%!$&'()*+,;=:@[]", errors="surrogateescape"))
