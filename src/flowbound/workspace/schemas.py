"""JSON Schemas of the workspace's files, for editors."""

import json
from contextlib import suppress
from pathlib import Path

from flowbound.core.definitions.agent import Agent
from flowbound.core.definitions.workspace import Workspace
from flowbound.settings import LOCAL_STATE


def write_schemas(folder: Path) -> None:
    """They are a convenience, so a folder that cannot be written to is no error."""
    target = folder / LOCAL_STATE / "schemas"
    with suppress(OSError):
        target.mkdir(parents=True, exist_ok=True)
        for name, definition in (("workspace", Workspace), ("agent", Agent)):
            schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **definition.model_json_schema()}
            (target / f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")
