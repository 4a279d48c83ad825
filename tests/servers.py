"""Real servers on loopback, and a proxy that can make S3 misbehave."""

import contextlib
import http.client
import http.server
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
from processes import free_ports, wait_for

KEY, SECRET, READER = "tester", "s3-secret-for-tests", "reader"
PASSWORD = "pg-secret-for-tests"
_INSTALLED = (Path(__file__).parents[1] / ".servers/bin").resolve()


def program(name):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    if not (
        found := shutil.which(name, path=os.pathsep.join([str(_INSTALLED), os.environ["PATH"], *debian]))
    ):
        pytest.skip(f"{name} is not installed; .ci/install-servers installs it")
    return found


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextlib.contextmanager
def running(command, log, **options):
    with open(log, "wb") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process)


def wait_until_up(process, log, ready):
    def is_up():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError):
            return ready()

    return wait_for(is_up, 300)


@contextlib.contextmanager
def postgres():
    """Yields a URL with a password. PostgreSQL refuses to run as root, so root runs it as nobody."""
    binaries, (port,) = Path(program("initdb")).parent, free_ports(1)
    with tempfile.TemporaryDirectory() as name:
        folder, as_user = Path(name), {"cwd": name}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            as_user["user"] = "nobody"
        login = ["--username=tester", "--auth=scram-sha-256", f"--pwfile={folder / 'password'}"]
        initdb = [binaries / "initdb", "data", "--no-sync", "--encoding=UTF8", "--locale=C", *login]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **as_user)
        command = [binaries / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with running(command, log := folder / "log", **as_user) as server:
            wait_until_up(server, log, lambda: "ready to accept connections" in log.read_text())
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/postgres"
            server.send_signal(2)  # unlike a kill, this frees its shared memory
            server.wait()


@contextlib.contextmanager
def seaweed(folder):
    """Yields the port of its S3 API."""
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in ((KEY, ["Admin", "Read", "Write", "List"]), (READER, ["Read", "List"]))
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        *(program("weed"), "server", "-ip=127.0.0.1", "-dir=.", "-s3", "-s3.config=s3.json"),
        *("-s3.port.iceberg=0", "-master.telemetry=false", "-master.electionTimeout=1s"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=1MiB"),
        *(f"{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with running(command, folder / "log", cwd=folder) as server:
        wait_until_up(
            server, folder / "log", lambda: not socket.create_connection(("127.0.0.1", ports[0])).close()
        )
        yield ports[0]


@contextlib.contextmanager
def s3(folder):
    """Yields a proxy in front of a server with the bucket `tests`. This process and its children use it."""
    from shardwise.infra.storage import s3

    with seaweed(folder) as port, pytest.MonkeyPatch.context() as patch:
        proxy = Proxy(port)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": proxy.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        s3.S3.clear_instance_cache()
        s3.connect().call_s3("create_bucket", Bucket="tests")
        yield proxy
        proxy.shutdown()


class Proxy(http.server.ThreadingHTTPServer):
    """`fault(method, path)` may give a status to answer with, or how to break the connection.

    "drop" loses the request, "lose" loses its answer, and "cut" loses the second half of the answer.
    """

    request_queue_size = 128  # A client opens 32 connections at once, and those that do not fit wait seconds.

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target = port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.fault = lambda method, path: None
        self.requests = []
        self.bytes_sent = self.bytes_received = 0

    def fail(self, faults, matching=lambda method, path: True):
        """Spend `faults` on the next matching requests. Returns those not yet spent."""
        left = list(faults)
        self.fault = lambda method, path: left.pop(0) if left and matching(method, path) else None
        return left

    def handle_error(self, request, address):
        pass  # clients are killed on purpose


class _Forward(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        self.server.bytes_received += len(body)
        fault = self.server.fault(self.command, self.path)
        self.close_connection = fault is not None
        if isinstance(fault, int):
            code = {403: "AccessDenied", 404: "NoSuchBucket", 503: "SlowDown"}.get(fault, "Other")
            status, content = (
                fault,
                f"<Error><Code>{code}</Code><Message>On purpose</Message></Error>".encode(),
            )
            headers = [("Content-Length", len(content)), ("Connection", "close")]
        elif fault != "drop":
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as target:
                sent = {name: value for name, value in self.headers.items() if name != "Expect"}
                target.request(self.command, self.path, body, sent)
                answer = target.getresponse()
                status, content = answer.status, answer.read()
            headers = [header for header in answer.getheaders() if header[0] != "Transfer-Encoding"]
            headers += [] if answer.getheader("Content-Length") else [("Content-Length", len(content))]
        if fault in ("drop", "lose"):
            return
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.server.bytes_sent += len(content)
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward
