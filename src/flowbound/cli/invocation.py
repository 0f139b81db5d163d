"""One call of one command: its workspace, its connections and its output."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

from flowbound.cli.terminal import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from temporalio.client import Client

    from flowbound.client import FlowClient
    from flowbound.settings import Settings
    from flowbound.store.database import Database

_PIPE_WIDTH = 200


class Invocation:
    """Each property is worked out when first used, so that a command pays only for what it needs."""

    def __init__(self, folder: Path | None, as_json: bool) -> None:
        self.folder = (folder or Path()).absolute()
        self.folder_was_named = folder is not None
        self.as_json = as_json
        self._stdout: TextIO = sys.stdout
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self.as_json:
            # Users' functions may print. From here on all such output, a child process's too, goes to standard error.
            self._stdout = self._cleanup.enter_context(os.fdopen(os.dup(1), "w", encoding="utf-8"))
            os.dup2(2, 1)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        sys.stdout.flush()

    @cached_property
    def settings(self) -> Settings:
        from flowbound.settings import Settings

        return Settings.for_folder(self.folder)

    @cached_property
    def workspace(self) -> str:
        """The workspace's name: the setting's, unless a folder was named or the setting is empty."""
        if self.settings.workspace_name and not self.folder_was_named:
            return self.settings.workspace_name
        from flowbound.workspace.folder import workspace_name

        return workspace_name(self.folder)

    @cached_property
    def database(self) -> Database:
        from flowbound.store.database import Database

        _ = self.workspace  # outside a workspace, fail before a database is made there
        database = Database.open(self.settings)
        self._cleanup.callback(database.close)
        return database

    async def temporal(self) -> Client:
        from flowbound.client import connect

        return await connect(self.settings)

    async def client(self) -> FlowClient:
        from flowbound.client import FlowClient

        return FlowClient(await self.temporal(), self.workspace)

    @cached_property
    def console(self) -> Console:
        """For people: standard output or, with `--json`, standard error."""
        from rich.console import Console

        file = sys.stderr if self.as_json else sys.stdout
        return Console(
            file=file, markup=False, emoji=False, highlight=False, width=None if file.isatty() else _PIPE_WIDTH
        )

    def result(self, data: object, *for_people: RenderableType) -> None:
        """Print what the command has to say, once: `data` with `--json`, and otherwise the rest."""
        if not self.as_json:
            self.show(*for_people)
            return
        from pydantic_core import to_json

        print(to_json(data, indent=2, by_alias=True).decode(), file=self._stdout, flush=True)

    def show(self, *lines: RenderableType) -> None:
        """Print for people. A string is shown as it is, and left for the terminal to wrap."""
        for line in lines:
            if isinstance(line, str):
                self.console.print(printable(line), soft_wrap=True)
            else:
                self.console.print(line)

    def note(self, message: str) -> None:
        """A warning or a hint, on standard error."""
        print(printable(message), file=sys.stderr, flush=True)
