"""Tables for the engine."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "agent_versions",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("agent", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("published_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "agent", "number"),
    )
    op.create_table(
        "approvals",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("flow", sa.Text(), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("asked_at", sa.DateTime(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_approvals_flow", "approvals", ["flow"])
    op.create_index("ix_approvals_workspace_status_asked_at", "approvals", ["workspace", "status", "asked_at"])
    op.create_table(
        "dedupe_keys",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("event", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("digest", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "event", "digest"),
    )
    op.create_index("ix_dedupe_keys_expires_at", "dedupe_keys", ["expires_at"])
    op.create_table(
        "effects",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("digest", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("flow", sa.Text(), nullable=True),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("held_until", sa.DateTime(), nullable=False),
        sa.Column("result", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("workspace", "digest"),
    )
    op.create_index("ix_effects_flow", "effects", ["flow"])
    op.create_table(
        "flow_agents",
        sa.Column("flow", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("agent", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("quiet", sa.Boolean(), nullable=False),
        sa.Column("microcredits", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("flow", "agent"),
    )
    op.create_index("ix_flow_agents_workspace_agent_started_at", "flow_agents", ["workspace", "agent", "started_at"])
    op.create_index(
        "ix_flow_agents_workspace_agent_status_started_at",
        "flow_agents",
        ["workspace", "agent", "status", "started_at"],
    )
    op.create_table(
        "flows",
        sa.Column("key", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("quiet", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("ended_at", sa.DateTime(), nullable=True),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("ix_flows_ended_at", "flows", ["ended_at"])
    op.create_index("ix_flows_workspace_id_started_at", "flows", ["workspace", "id", "started_at"])
    op.create_index("ix_flows_workspace_quiet_started_at", "flows", ["workspace", "quiet", "started_at"])
    op.create_index("ix_flows_workspace_started_at", "flows", ["workspace", "started_at"])
    op.create_index("ix_flows_workspace_status_started_at", "flows", ["workspace", "status", "started_at"])
    op.create_table(
        "pauses",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("automation", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("paused_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "automation"),
    )
    op.create_table(
        "records",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("position"),
    )
    op.create_index("ix_records_workspace_id", "records", ["workspace", "id"], unique=True)
    op.create_index("ix_records_workspace_type_position", "records", ["workspace", "type", "position"])
    op.create_table(
        "releases",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("stored_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "id"),
    )
    op.create_table(
        "runs",
        sa.Column("flow", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("automation", sa.Text(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("flow", "id"),
    )
    op.create_index(
        "ix_runs_workspace_agent_automation_started_at", "runs", ["workspace", "agent", "automation", "started_at"]
    )
    op.create_table(
        "slots",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("automation", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("capacity", sa.Integer(), nullable=False),
        sa.Column("flow", sa.Text(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("position"),
    )
    op.create_index("ix_slots_flow_run", "slots", ["flow", "run"], unique=True)
    op.create_index("ix_slots_workspace_automation_held_lane", "slots", ["workspace", "automation", "held", "lane"])
    op.create_table(
        "snapshots",
        sa.Column("workspace", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("stored_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "id"),
    )
    op.create_table(
        "steps",
        sa.Column("flow", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("run", sa.Text(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("events", sa.Integer(), nullable=False),
        sa.Column("alive_until", sa.DateTime(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("ended_at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("flow", "id"),
    )
    op.create_table(
        "team_calls",
        sa.Column("flow", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("asked_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("flow", "id"),
    )
    op.create_index("ix_team_calls_workspace_agent_asked_at", "team_calls", ["workspace", "agent", "asked_at"])
    op.create_table(
        "transcripts",
        sa.Column("flow", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("turn", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("flow", "turn", "position"),
    )
    op.create_table(
        "workspaces",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("release", sa.Text(), nullable=True),
        sa.Column("draft", sa.Text(), nullable=True),
        sa.Column("limits", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
