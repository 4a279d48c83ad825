import uuid
from concurrent.futures import ThreadPoolExecutor

import inline
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from corpora import mixed_texts, result, write_jsonl
from servers import PASSWORD

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.status import show_status
from shardwise.infra.attempts import Death
from shardwise.infra.output.folder import Output
from shardwise.infra.state import database, tables


def execute(url, sql):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT")
    with engine.connect() as db:
        db.execute(sa.text(sql))
    engine.dispose()


@pytest.fixture
def url(postgres_url):
    """An empty database."""
    execute(postgres_url, f"CREATE DATABASE {(name := f'db{uuid.uuid4().hex}')}")
    return f"{postgres_url.rpartition('/')[0]}/{name}"


def test_runs_that_start_together_migrate_once_to_the_declared_schema(url, tmp_path):
    def differences(_):
        with database.connect(Output(str(tmp_path)), url) as engine, engine.connect() as db:
            context = MigrationContext.configure(db, opts={"version_table": tables.VERSION_TABLE})
            return compare_metadata(context, tables.metadata)

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(differences, range(3))) == [[], [], []]


def test_one_database_holds_many_outputs(url, tmp_path, capsys):
    source, first, second = (
        write_jsonl(tmp_path / "in.jsonl", mixed_texts(80)),
        tmp_path / "a",
        tmp_path / "b",
    )
    deaths = [Death("memory", "out of memory", 5_000_000_000)]
    pool = inline.InlinePool(
        lambda attempt: deaths.pop() if deaths and attempt.name.startswith("scan") else None
    )

    inline.curate([source], first, pool, state_db=url, memory="8GB")
    assert inline.curate(
        [source], second, state_db=url.replace("postgresql", "postgres", 1)
    ).run.bytes_scanned

    show_status(str(first), url)
    assert "out of memory" in capsys.readouterr().out
    show_status(str(second), url)
    assert "out of memory" not in capsys.readouterr().out
    assert inline.curate([source], first, state_db=url).run.bytes_scanned == 0
    assert result(first) == result(second)
    assert not (first / ".shardwise/state.db").exists()
    assert PASSWORD not in (first / "manifest.json").read_text()


def test_names_that_postgresql_cannot_store_as_text_do_no_harm(url, tmp_path):
    source = write_jsonl(tmp_path / "in/caf\udce9.jsonl", [{"a\0b": "one"}, {"a\0b": "two"}])
    for scanned in (source.stat().st_size, 0):
        manifest = inline.curate([source.parent], tmp_path / "out", state_db=url, text_field="a\0b")
        assert (manifest.counts.kept, manifest.run.bytes_scanned) == (2, scanned)


def test_connections_that_the_server_closes_are_opened_again(url, postgres_url, tmp_path):
    def disconnect(attempt):
        name = url.rpartition("/")[2]
        execute(
            postgres_url,
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'",
        )

    source = write_jsonl(tmp_path / "in.jsonl", ["a", "a"])
    pool = inline.InlinePool(disconnect)
    assert inline.curate([source], tmp_path / "out", pool, state_db=url, steps="exact").counts.kept == 1


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ("postgresql://tester:hunter2@{place}", "password authentication failed"),
        ("postgresql://tester@{place}?password=hunter2", "password authentication failed"),
        ("postgresql://tester:x@hunter2@{place}", "needs a URL such as"),
        ("mysql://tester:hunter2@{place}", "needs a URL such as"),
        ("tester:hunter2@{place}", "needs a URL such as"),
    ],
)
def test_errors_name_the_cause_and_not_the_password(postgres_url, tmp_path, wrong, error):
    source = write_jsonl(tmp_path / "in.jsonl", ["a"])
    with pytest.raises((InputError, ShardwiseError), match=error) as raised:
        inline.curate([source], tmp_path / "out", state_db=wrong.format(place=postgres_url.partition("@")[2]))
    assert "hunter2" not in str(raised.value)
