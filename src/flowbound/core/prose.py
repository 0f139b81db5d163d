"""Markdown without its code, in one pass.

This is not a CommonMark parser: it must be linear on any text, and an unclosed fence never ends. In doubt it sees code,
since a mention wrongly taken costs money.
"""

import re
from collections.abc import Iterator

# A fence may stand in a quotation or a list item.
_FENCE = re.compile(r"(?:[ \t>]++|(?:[-+*]|\d{1,9}[.)])[ \t])*+(`{3,}+(?=[^`]*+$)|~{3,}+)")
_LIST_ITEM = re.compile(r"[ \t>]*+(?:[-+*]|\d{1,9}[.)])[ \t]++\S")
_HEADING = re.compile(r" {0,3}#{1,6}(?:[ \t]|$)")
_LINE_END = re.compile(r"\r\n?|\n")
_BACKTICKS = re.compile(r"(?<!\\)(\\*+)(`+)")


class _Fence:
    def __init__(self, opening: re.Match[str]) -> None:
        before = opening.string[: opening.start(1)]
        self._marks = opening[1]
        self._margin = " \t>" if ">" in before else " \t"
        self._deepest = max(len(before.expandtabs(4)), 3)

    def is_closed_by(self, line: str) -> bool:
        """A fence that is indented further than this one is part of the code."""
        bare = line.lstrip(self._margin)
        column = len(line.removesuffix(bare).expandtabs(4))
        return column <= self._deepest and bare.startswith(self._marks) and not bare.rstrip(" \t").strip(bare[0])


def without_code(text: str) -> str:
    """The prose of `text`. One backtick stands where inline code was, and all after an unclosed fence is left out."""
    kept = []
    for paragraph in _paragraphs(text):
        prose, opens_fence = _without_spans(paragraph)
        kept.append(prose)
        if opens_fence:
            break
    return "\n".join(kept)


def _paragraphs(text: str) -> Iterator[str]:
    """The stretches of text outside fences that inline code cannot reach beyond."""
    lines: list[str] = []
    fence = None
    for line in _LINE_END.split(text):
        if fence:
            fence = None if fence.is_closed_by(line) else fence
        elif (opening := _FENCE.match(line)) or not line.strip(" \t"):
            fence = _Fence(opening) if opening else None
            yield "\n".join(lines)
            lines = []
        elif _LIST_ITEM.match(line) or any(map(_HEADING.match, [*lines[-1:], line])):
            yield "\n".join(lines)
            lines = [line]
        else:
            lines.append(line)
    yield "\n".join(lines)


def _without_spans(paragraph: str) -> tuple[str, bool]:
    """A paragraph's prose, and whether it ends at three backticks that nothing closes."""
    last_of_length = {len(run[2]): run.start(2) for run in _BACKTICKS.finditer(paragraph)}
    kept, position, open_length = [], 0, 0
    for run in _BACKTICKS.finditer(paragraph):
        start, end = run.span(2)
        if open_length:
            if end - start == open_length:
                position, open_length = end, 0
            continue
        length = end - start - len(run[1]) % 2  # outside code, a backslash escapes the first backtick
        if last_of_length.get(length, 0) > start:
            kept.append(paragraph[position : start + 1])
            open_length = length
        elif length >= 3:
            return "".join([*kept, paragraph[position:start]]), True
    return "".join([*kept, paragraph[position:]]), False
