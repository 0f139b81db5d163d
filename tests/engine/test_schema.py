from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from flowbound.store import tables
from flowbound.store.migrations import VERSION_TABLE


def test_the_migrations_build_exactly_the_declared_tables(database):
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
