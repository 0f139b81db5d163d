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
    from flowbound.cli.speaking import Speaker
    from flowbound.core.conversations import space_name

    launcher = Speaker(call, test=False).launcher
    launcher.find("member", member, launcher.release.workspace.members)
    await ChatRoom(call.database, await call.client(), launcher.release, space_name(space), member).run()
