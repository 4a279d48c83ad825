"""SQLite 3.26 is what RHEL 8 has. Debian 11 and RHEL 9 have 3.34."""

import os
import re
import subprocess
import sys
from pathlib import Path

import inline
import pytest
import sqlalchemy as sa
from corpora import kept_ids, write_jsonl
from usage import SHARDWISE

from shardwise.flows.cli.status import show_status

_NEWER_SQL = (
    r"\b(RETURNING|FILTER|NULLS (FIRST|LAST)|MATERIALIZED|IIF|STRICT|DISTINCT FROM|(RIGHT|FULL)\b.*JOIN)\b|->"
)


def test_no_statement_has_syntax_from_after_3_26(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sqlite3.dbapi2.sqlite_version_info", (3, 26, 0))  # SQLAlchemy goes by this.
    statements = []

    def note(connection, cursor, statement, *others):
        statements.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        for texts in ["a"], ["a", "b"]:
            inline.curate([write_jsonl(tmp_path / "in.jsonl", texts)], tmp_path / "out")
        show_status(str(tmp_path / "out"), None)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert "shards done" in capsys.readouterr().out
    assert any("INSERT INTO shards" in statement for statement in statements)
    assert not [statement for statement in statements if re.search(_NEWER_SQL, statement)]


@pytest.mark.skipif("SHARDWISE_OLD_SQLITE" not in os.environ, reason="SHARDWISE_OLD_SQLITE names no library")
def test_a_run_and_its_private_server_work_on_an_old_library(tmp_path):
    # The usual library comes second, only for the functions that Python links to and the old one lacks.
    usual = re.search(r"/\S+/libsqlite3\S+", Path("/proc/self/maps").read_text())[0]
    environment = os.environ | {"LD_PRELOAD": f"{os.environ['SHARDWISE_OLD_SQLITE']} {usual}"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert (
        run(sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version_info < (3, 35))") == "True\n"
    )
    write_jsonl(tmp_path / "in.jsonl", ["a", "b", "a"])
    run(SHARDWISE, "run", "in.jsonl", "-o", "out", "--steps", "exact")
    assert kept_ids(tmp_path / "out") == ["r0", "r1"]
    assert "finished" in run(SHARDWISE, "status", "out")
