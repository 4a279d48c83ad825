"""A web server, and just enough of the Hub, Google Cloud Storage and Azure for their clients."""

import base64
import hashlib
import http.server
import json
import re
import socket
import threading
from email.utils import formatdate
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

DATE = formatdate(1_700_000_000, usegmt=True)


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Server(http.server.ThreadingHTTPServer):
    """Serves `files`, which maps names to bytes. `answer` gives the status, the headers and the body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests = {}, []
        self.faults = []  # For the next requests: a status, "drop", "cut", or None for no fault.
        self.ranges = self.lengths = True
        self.bytes_sent = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # A client closes the connection when it has read enough.

    def children(self, prefix):
        """The files and the folders whose names begin with `prefix`, down to the next slash."""
        found = {
            re.match(rf"{re.escape(prefix)}[^/]*/?", name)[0]
            for name in self.files
            if name.startswith(prefix)
        }
        return sorted(found & self.files.keys()), sorted(found - self.files.keys())

    def content(self, name, wanted, headers):
        content = self.files[name]
        if not (self.ranges and (found := re.fullmatch(r"bytes=(\d+)-(\d*)", wanted or ""))):
            return 200, headers, content
        start, stop = int(found[1]), min(int(found[2] or len(content)) + 1, len(content))
        if start >= len(content):
            return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
        return (
            206,
            headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"},
            content[start:stop],
        )


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        server, parts = self.server, urlsplit(self.path)
        server.requests.append(self.path)
        query = dict(parse_qsl(parts.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = server.faults.pop(0) if server.faults else None
        self.close_connection = fault is not None
        if fault == "drop":
            return
        status, headers, body = (
            (fault, {}, b"")
            if isinstance(fault, int)
            else server.answer(unquote(parts.path)[1:], query, self)
        )
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
        framing = {"Content-Length": len(body)} if server.lengths else {"Transfer-Encoding": "chunked"}
        self.send_response(status)
        for header in (framing | headers).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            server.bytes_sent += len(body)
            if not server.lengths:
                body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def log_message(self, *arguments):
        pass


class Web(Server):
    """Its folders have index pages. `version(content)` gives the headers that tell one from another."""

    def __init__(self):
        super().__init__()
        self.version = lambda content: {"ETag": f'"{digest(content)}"'}
        self.redirects, self.more_links, self.login = {}, [], None

    def answer(self, name, query, request):
        if (
            self.login
            and request.headers["Authorization"] != f"Basic {base64.b64encode(self.login).decode()}"
        ):
            return 401, {}, b""
        if name in self.redirects:
            return 302, {"Location": self.redirects[name]}, b""
        if name in self.files:
            return self.content(name, request.headers["Range"], self.version(self.files[name]))
        if not any(self.children(name.rstrip("/") + "/" if name else "")):
            return 404, {"Content-Type": "text/html"}, b"<a href='home'>Not found</a>"
        if name and not name.endswith("/"):
            return 301, {"Location": f"/{quote(name)}/"}, b""
        links = [quote(child.removeprefix(name)) for kind in self.children(name) for child in kind]
        page = "".join(f'<a href="{link}">x</a>' for link in ["../", "?C=N;O=D", *links, *self.more_links])
        return 200, {"Content-Type": "text/html; charset=utf-8"}, page.encode()


class Hub(Server):
    """One dataset, `vell/tides`."""

    def answer(self, path, query, request):
        missing = 404, {"X-Error-Code": "EntryNotFound"}, b""
        if found := re.fullmatch(r"datasets/vell/tides/resolve/(?:main|refs/convert/parquet)/(.*)", path):
            return self.content(found[1], request.headers["Range"], {}) if found[1] in self.files else missing
        pattern = (
            r"api/datasets/vell/tides(?:/(revision|tree|paths-info)/(?:main|refs/convert/parquet)/?(.*))?"
        )
        if not (found := re.fullmatch(pattern, path)):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if found[1] == "tree":
            files, folders = self.children(f"{found[2]}/".lstrip("/"))
            return (200, {}, list(map(self.entry, files + folders))) if files + folders else missing
        if found[1] == "paths-info":
            name = dict(parse_qsl(request.body.decode()))["paths"]
            return 200, {}, [self.entry(name)] if name in self.files or any(self.children(f"{name}/")) else []
        return 200, {}, {"id": "vell/tides", "sha": "0" * 40}

    def entry(self, name):
        if name not in self.files:
            return {"type": "directory", "path": name.rstrip("/"), "oid": "0" * 40}
        return {"type": "file", "path": name, "size": len(self.files[name]), "oid": digest(self.files[name])}


class Gcs(Server):
    """One bucket, `tides`."""

    def answer(self, path, query, request):
        found = re.fullmatch(r"(download/)?storage/v1/b/tides/o/?(.*)", path)
        if found and not found[2]:
            files, folders = self.children(query.get("prefix", ""))
            return (
                200,
                {},
                {"kind": "storage#objects", "items": list(map(self.entry, files)), "prefixes": folders},
            )
        if not found or found[2] not in self.files:
            return 404, {}, {"error": {"code": 404, "message": "Not found"}}
        return (
            self.content(found[2], request.headers["Range"], {})
            if found[1]
            else (200, {}, self.entry(found[2]))
        )

    def entry(self, name):
        content = self.files[name]
        md5 = base64.b64encode(hashlib.md5(content).digest()).decode()
        return {"name": name, "bucket": "tides", "size": str(len(content)), "md5Hash": md5, "generation": "1"}


class Azure(Server):
    """The account `vell`, with one container, `tides`."""

    def answer(self, path, query, request):
        found = re.fullmatch(r"vell/tides(?:/|$)(.*)", path)
        if found and query.get("comp") == "list":
            files, folders = self.children(query.get("prefix", ""))
            blobs = [
                f"<Blob><Name>{escape(name)}</Name><Properties><Last-Modified>{DATE}</Last-Modified>"
                f"<Etag>{digest(self.files[name])}</Etag><BlobType>BlockBlob</BlobType>"
                f"<Content-Length>{len(self.files[name])}</Content-Length></Properties></Blob>"
                for name in files
            ] + [f"<BlobPrefix><Name>{escape(name)}</Name></BlobPrefix>" for name in folders]
            page = f"<Blobs>{''.join(blobs)}</Blobs>"
            page = f'<EnumerationResults ContainerName="tides">{page}</EnumerationResults>'
            return 200, {"Content-Type": "application/xml"}, page.encode()
        if found and not found[1]:
            return 200, {}, b""
        if not found or found[1] not in self.files:
            return 404, {"x-ms-error-code": "BlobNotFound" if found else "ContainerNotFound"}, b""
        headers = {
            "ETag": f'"{digest(self.files[found[1]])}"',
            "Last-Modified": DATE,
            "x-ms-blob-type": "BlockBlob",
        }
        return self.content(found[1], request.headers["x-ms-range"], headers)


def stay_on_loopback(monkeypatch):
    """Make a client that looks for any other host fail, instead of contacting it."""

    def guarded(function, host_of):
        def call(*arguments, **options):
            host = host_of(*arguments) if arguments else options["host"]
            assert host in ("127.0.0.1", b"127.0.0.1"), f"a test tried to reach {host}"
            return function(*arguments, **options)

        return call

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *rest: host))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda self, to: to[0]))
