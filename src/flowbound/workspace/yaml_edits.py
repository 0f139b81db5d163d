"""Changing values in YAML text. Only the lines of a changed entry are written anew, and their comments stay."""

import io
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from flowbound.core.data import compact, parse
from flowbound.errors import Refused
from flowbound.workspace import yaml_tree
from flowbound.workspace.problems import WorkspaceError

Path = tuple[str, ...]
_REMOVED: Any = object()


def put(file: str, text: str, path: Path, value: Mapping[str, Any]) -> str:
    """`text` with `value` at `path`. Raises Refused if that cannot be done without changing something else."""
    ending = next((each for each in ("\r\n", "\r") if each in text), "\n")
    lines = re.split(r"\r\n|\r|\n", text.removesuffix(ending)) if text else []
    tree = yaml_tree.parse(file, text.encode())[0] or {}
    wanted = _with(tree, path, parse(unicodedata.normalize("NFC", compact(value))))
    with suppress(WorkspaceError):
        expected = _read(lines)  # not `tree`: a block that ends the file gains the line end that it lacked
        for place, new in _differences(tree, wanted, ()):
            lines, expected = _set(lines, place, new), _with(expected, place, new)
        if _read(lines) == expected:
            return ending.join(lines) + ending
    raise Refused(
        f"{file} shares this part with another through a YAML anchor, or is laid out unusually. Edit it by hand."
    )


def dump(data: Mapping[str, Any]) -> str:
    """In the style of a hand-written file: what holds only short values goes on one line."""
    yaml, stream = YAML(pure=True), io.StringIO()
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump({key: _styled(value) for key, value in data.items()}, stream)
    return stream.getvalue()


def _styled(value: Any) -> Any:
    if isinstance(value, Mapping):
        styled: Any = CommentedMap({key: _styled(item) for key, item in value.items()})
        items = list(value.values())
    elif isinstance(value, list):
        styled, items = CommentedSeq(map(_styled, value)), value
    else:
        return value
    if all(map(_is_small, items)) and len(compact(value)) <= 90:
        styled.fa.set_flow_style()
    return styled


def _is_small(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_small, value)) and len(compact(value)) <= 40
    return not isinstance(value, Mapping)


def _differences(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(old, dict) and isinstance(new, dict) and (new or not old):
        for key in new | old:  # removals last, so that no mapping is left empty on the way
            yield from _differences(old.get(key, _REMOVED), new.get(key, _REMOVED), (*path, key))
    elif _REMOVED in (old, new) or compact(old) != compact(new):
        yield path, new


def _with(tree: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    changed = dict(tree) if isinstance(tree, dict) else {}
    changed[path[0]] = _with(changed.get(path[0]), path[1:], value)
    return {key: item for key, item in changed.items() if item is not _REMOVED}


def _set(lines: list[str], path: Path, value: Any) -> list[str]:
    node, depth = _read(lines), 0
    if node and not _is_block(lines, node, 0):
        return _rewritten(lines, 0, len(lines), _with(node, path, value), "")
    if not node:
        return [line for line in lines if not line.startswith("{}")] + _rendered(_with({}, path, value), "")
    while depth < len(path) - 1 and _is_block(lines, node.get(path[depth]), node.lines.get(path[depth], 0)):
        node, depth = node[path[depth]], depth + 1
    key = path[depth]
    entry = _with({key: node.get(key)}, path[depth:], value)
    start = node.lines.get(key, max(node.lines.values())) - 1
    indent, end = " " * _indent(lines[start]), _end(lines, start)
    if key not in node:
        gap = [""] if depth == 0 or (depth == 1 and end - start > 1) else []
        return [*lines[:end], *gap, *_rendered(entry, indent), *lines[end:]]
    return _rewritten(lines, start, end, entry, indent) if entry else lines[:start] + lines[end:]


def _rewritten(lines: list[str], start: int, end: int, entry: Mapping[str, Any], indent: str) -> list[str]:
    first, *others = (_comment(lines, number) for number in range(start, end))
    new = _rendered(entry, indent)
    kept = [indent + comment.strip() for comment in others if comment]
    if lines[start].lstrip().startswith("#"):
        kept.insert(0, lines[start])
    else:
        new[0] += first
    return [*lines[:start], *kept, *new, *lines[end:]]


def _comment(lines: list[str], number: int) -> str:
    """A `#` begins a comment if the file says the same without what follows it."""
    line = lines[number]
    for mark in re.finditer(r"(^\s*|\s+)#", line):
        with suppress(WorkspaceError):
            if _read([*lines[:number], line[: mark.start()], *lines[number + 1 :]]) == _read(lines):
                return line[mark.start() :]
    return ""


def _rendered(entry: Mapping[str, Any], indent: str) -> list[str]:
    return [indent + line for line in dump(entry).removesuffix("\n").split("\n")]


def _is_block(lines: list[str], node: Any, key_line: int) -> bool:
    """Whether this is a mapping whose entries each begin a line, under the line of its own key."""
    if not (isinstance(node, yaml_tree.Map) and node) or (first := min(node.lines.values())) <= key_line:
        return False
    above = (line.partition("#")[0] for line in lines[max(key_line - 1, 0) : first - 1])
    return not lines[first - 1].lstrip().startswith("{") and not any("{" in line for line in above)


def _end(lines: list[str], start: int) -> int:
    """The line after the entry that begins at `start`."""
    end, indent = start + 1, _indent(lines[start])
    for number, line in enumerate(lines[end:], end):
        if line.strip() and (_indent(line) > indent or line.startswith((f"{' ' * indent}- ", f"{' ' * indent}}}"))):
            end = number + 1
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _read(lines: list[str]) -> Any:
    return yaml_tree.parse("", "".join(f"{line}\n" for line in lines).encode())[0]
