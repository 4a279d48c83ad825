import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from shardwise.infra.errors import InputError
from shardwise.infra.state import database, tables


@pytest.fixture
def engine(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/state.db")
    database.upgrade(engine)
    yield engine
    engine.dispose()


@pytest.mark.parametrize("by_migrations", [True, False])
def test_the_migrations_and_a_new_database_give_the_declared_schema(engine, by_migrations):
    with engine.begin() as connection:
        if by_migrations:
            tables.metadata.drop_all(connection)
            connection.execute(sa.text(f"DELETE FROM {tables.VERSION_TABLE}"))
            database.migrate(connection)
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_a_newer_schema_is_refused(engine):
    with engine.begin() as connection:
        connection.execute(sa.text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(InputError, match="Upgrade Shardwise"):
        database.upgrade(engine)
