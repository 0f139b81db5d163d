"""Alembic migrations. A file in `versions/` is named after its revision, and never changes once released."""

from pathlib import Path

import sqlalchemy as sa

from flowbound.errors import Refused
from flowbound.store.database import Database, lock

_HERE = Path(__file__).parent
VERSION_TABLE = "flowbound_version"


def upgrade(database: Database) -> None:
    known = sorted(path.name.partition("_")[0] for path in _HERE.glob("versions/[0-9]*.py"))
    with database.reading() as connection:
        current = _revision(connection)
    if current == known[-1]:
        return
    if current and current not in known:
        raise Refused(f"The database is at revision {current}, from a newer Flowbound. Upgrade Flowbound to use it.")

    # Alembic is slow to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    with database.writing() as connection:
        lock(connection, "migrations")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "flowbound.store:migrations")
        command.upgrade(config, "head")


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(sa.select(sa.column("version_num", sa.Text)).select_from(sa.table(VERSION_TABLE)))
