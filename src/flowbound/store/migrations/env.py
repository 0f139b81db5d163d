"""Run by Alembic, inside the transaction that `upgrade` holds."""

from alembic import context

from flowbound.store.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
