"""Nothing that a model wrote runs before a person has seen it."""

from collections.abc import Awaitable, Callable
from typing import Any

from flowbound.core.data import dig
from flowbound.workspace import yaml_tree
from flowbound.workspace.problems import WorkspaceError
from flowbound.workspace.saving import FileChange
from flowbound.workspace.scratch import Scratch

Agree = Callable[[list[FileChange]], Awaitable[bool]]

# These start programs, send keys to an address, or set what the credit limit is worth. So they count as code.
_POWERFUL_KEYS = ("models", "usd_per_credit", "repositories", "mcp_servers", "runner")


class Declined(Exception):
    """Not a FlowboundError, as it is no mistake for the model to mend."""


class Consent:
    def __init__(self, scratch: Scratch, agree: Agree) -> None:
        self._scratch, self._agree = scratch, agree
        self._seen = dict(scratch.original)

    async def require(self) -> None:
        """Ask about the code that has changed since the last agreement. Raises Declined."""
        changes = [FileChange(path, self._seen.get(path), content) for path, content in self._scratch.files.items()]
        if unseen := [change for change in changes if _code(change.path, change.after) not in _known(change)]:
            if not await self._agree(unseen):
                raise Declined
            self._seen |= {change.path: change.after or b"" for change in unseen}


def _known(change: FileChange) -> tuple[Any, ...]:
    return None, _code(change.path, change.before)


def _code(path: str, content: bytes | None) -> Any:
    if content is None or path.endswith(".py"):
        return content
    try:
        tree, _ = yaml_tree.parse(path, content)
    except WorkspaceError:
        return None  # it cannot be read, so nothing in it can run
    return {key: dig(tree, key) for key in _POWERFUL_KEYS if dig(tree, key)} or None
