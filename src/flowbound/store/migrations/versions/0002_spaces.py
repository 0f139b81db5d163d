"""Tables for spaces and customer conversations."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "customer_lines",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("customer", sa.Text(), nullable=False),
        sa.Column("flow", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("position"),
    )
    op.create_index("ix_customer_lines_flow", "customer_lines", ["flow"])
    op.create_index(
        "ix_customer_lines_workspace_customer_position", "customer_lines", ["workspace", "customer", "position"]
    )
    op.create_table(
        "mentions",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("space", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("member", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "space", "number", "member"),
    )
    op.create_index("ix_mentions_workspace_member_at", "mentions", ["workspace", "member", "at"])
    op.create_table(
        "messages",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("space", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "space", "number"),
    )
    op.create_table(
        "pair_rates",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("caller", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("position"),
    )
    op.create_index("ix_pair_rates_workspace_caller_target", "pair_rates", ["workspace", "caller", "target"])
    op.create_table(
        "spaces",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "name"),
    )
