"""The route that shows reports, in this process. test_serve.py opens it in a browser."""

import asyncio

import httpx
import pytest
from starlette.responses import PlainTextResponse

from shardwise.infra import storage
from shardwise.infra.cluster import ui_reports
from shardwise.infra.cluster.ui_host import with_our_routes
from shardwise.infra.cluster.ui_reports import ROUTE, register

LOGIN, PAGE = ("team", "pässword"), "<h1>The report</h1>"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))


def server(password="team:pässword"):
    transport = httpx.ASGITransport(with_our_routes(PlainTextResponse("Prefect"), password))

    async def request(method, path, **options):
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await client.request(method, path, **options)

    return lambda path, method="GET", **options: asyncio.run(request(method, path, **options))


def published(folder):
    storage.write_bytes(report := f"{folder}/report.html", PAGE.encode())
    return register(report)


@pytest.mark.parametrize("kind", ["disk", "s3"])
def test_a_report_needs_the_password_and_may_run_no_script(tmp_path, request, kind):
    ask = server()
    path = published(tmp_path / "out" if kind == "disk" else request.getfixturevalue("bucket"))
    answer = ask(path, auth=LOGIN)
    assert (answer.text, answer.headers["Cache-Control"]) == (PAGE, "no-store")
    assert answer.headers["Content-Security-Policy"].startswith("sandbox; default-src 'none';")
    for query in "", "?ask", "?ticket=", "?ticket=guess":
        for method, auth in ("GET", None), ("GET", ("team", "wrong")), ("HEAD", None), ("POST", None):
            answer = ask(path + query, method, auth=auth)
            assert (answer.status_code, PAGE in answer.text) == (401, False)
    assert ask(f"{path}?ask").headers["WWW-Authenticate"].startswith("Basic")
    assert ask("/api/health").text == "Prefect"


def test_a_ticket_opens_one_report_once_and_runs_out(tmp_path, monkeypatch):
    ask = server()
    path, other = published(tmp_path / "a"), published(tmp_path / "b")
    ticket = ask(path, "POST", auth=LOGIN).text
    assert [ask(f"{p}?ticket={ticket}").status_code for p in (other, path, path)] == [401, 200, 401]
    monkeypatch.setattr(ui_reports, "_TICKET_SECONDS", -1)
    assert ask(f"{path}?ticket={ask(path, 'POST', auth=LOGIN).text}").status_code == 401


def test_no_other_file_can_be_asked_for(tmp_path):
    ask, path = server(), published(tmp_path / "out")
    (tmp_path / "home/note").write_text(str(tmp_path / "out/report.html"))
    name = path.removeprefix(ROUTE)
    for other in "", "0" * 32, "..%2Fnote", f"{tmp_path}/home/note", f"{name}/manifest.json", f"{name}%00":
        assert ask(ROUTE + other, auth=LOGIN).status_code == 404
    assert ask(path, "PUT", auth=LOGIN).status_code == 405


@pytest.mark.parametrize("swapped", ["out/report.html", "out"])
def test_a_link_in_the_reports_place_is_not_followed(tmp_path, swapped):
    ask, path = server(), published(tmp_path / "out")
    storage.write_bytes(f"{tmp_path}/private/out/report.html", b"private")
    (tmp_path / swapped).rename(tmp_path / "aside")
    assert ask(path, auth=LOGIN).status_code == 404
    (tmp_path / swapped).symlink_to(tmp_path / "private" / swapped)
    assert ask(path, auth=LOGIN).status_code == 404


def test_an_output_behind_a_link_opens_after_a_restart(tmp_path):
    server()
    (tmp_path / "disk").mkdir()
    (tmp_path / "out").symlink_to(tmp_path / "disk")
    assert server()(published(tmp_path / "out"), auth=LOGIN).text == PAGE


def test_without_a_password_only_foreign_pages_are_refused(tmp_path):
    ask, path = server(None), published(tmp_path / "out")
    assert ask(path).text == PAGE
    assert ask(path, headers={"Host": "pages.example"}).status_code == 403


def test_nothing_is_noted_where_our_server_has_never_run(tmp_path):
    assert published(tmp_path / "out") is None
    assert not (tmp_path / "home").exists()
