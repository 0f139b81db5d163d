"""The workspace's automations as a tree of boxes: what can start what."""

from collections import deque
from collections.abc import Mapping

from flowbound.core.builtins import ask_tool
from flowbound.core.release import Release
from flowbound.web.diagram import Box, Chip
from flowbound.web.templating import link
from flowbound.workspace.chain import Chain

_MAX_CHIPS = 4


def chain_map(release: Release, chain: Chain, pauses: Mapping[str, str]) -> list[Box]:
    """Each automation has one box, under the first one found to start it. Its other causes are further arrows."""
    boxes: dict[str, Box] = {}
    roots = []
    targets = {each.target for each in chain.links}
    # Those that only a link starts come last: as a root, one of them is part of a ring that nothing else leads to.
    for name in sorted(chain.origins, key=lambda name: (name in targets, not chain.origins[name], name)):
        if name in boxes:
            continue
        roots.append(boxes.setdefault(name, _box(release, name, _origin(chain.origins[name]), pauses)))
        unfollowed = deque([name])
        while unfollowed:
            for each in chain.links_from(unfollowed.popleft()):
                hop = each.via if each.via not in release.events else each.via.partition(".")[2]
                if each.target in boxes:
                    boxes[each.target].also_from.append((each.source, hop))
                else:
                    boxes[each.target] = _box(release, each.target, hop, pauses)
                    boxes[each.source].children.append(boxes[each.target])
                    unfollowed.append(each.target)
    return roots


def _origin(origins: list[str]) -> str:
    kind, _, rest = (origins or ["run now"])[0].partition(" ")
    return {"run": "Run now", "event": rest}.get(kind, kind.capitalize())


def _box(release: Release, name: str, hop: str, pauses: Mapping[str, str]) -> Box:
    agent, _, key = name.partition(".")
    automation = release.automations[name]
    allowed = automation.task.allow if automation.task else ()
    asked = [member for member in release.agent(agent).team if {f"ask_{member}", ask_tool(member)} & set(allowed)]
    return Box(
        key=name,
        title=agent,
        subtitle=key,
        href=link("agents", agent, "automations", key, "runs"),
        hop=hop,
        status="paused" if name in pauses or not automation.enabled else "",
        note="uses a model" if automation.task else "no model",
        chips=[Chip(f"may ask {member}", link("agents", member)) for member in asked[:_MAX_CHIPS]],
    )
