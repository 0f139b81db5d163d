"""Indexes that let a filtered list pass over the checks that found nothing."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table, columns in (
        ("flows", ["workspace", "status", "quiet", "started_at"]),
        ("flow_agents", ["workspace", "agent", "quiet", "started_at"]),
        ("flow_agents", ["workspace", "agent", "status", "quiet", "started_at"]),
    ):
        op.create_index(f"ix_{table}_{'_'.join(columns)}", table, columns)
