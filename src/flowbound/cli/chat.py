"""`chat`."""

import sys

from flowbound.cli.invocation import Invocation
from flowbound.cli.options import Member
from flowbound.cli.spaces import SpaceName
from flowbound.errors import InvalidInput


async def chat(call: Invocation, space: SpaceName, member: Member) -> None:
    """Take part in a space from the terminal, with completion after @."""
    if call.as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput("`chat` needs a terminal. In a script, use `say` and `messages`.")
    from flowbound.cli.chat_room import ChatRoom
    from flowbound.cli.launch import Launch
    from flowbound.core.conversations import space_name

    launch = Launch(call)
    launch.find("member", member, launch.release.workspace.members)
    await ChatRoom(call.database, await call.client(), launch.release, space_name(space), member).run()
