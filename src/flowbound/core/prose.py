"""Markdown without its code, in one pass.

This is not a CommonMark parser: where the two differ it sees more code, since a mention wrongly taken costs money.
"""

import re
from collections.abc import Iterator

# A fence may stand in a quotation or a list item.
_FENCE = re.compile(r"[ \t>]*+(?:(?:[-+*]|\d{1,9}[.)])[ \t]++)?(`{3,}+(?=[^`]*+$)|~{3,}+)")
_BACKTICKS = re.compile("`+")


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
    lines: list[str] = []
    fence = None
    for line in text.splitlines():
        if fence:
            bare = line.lstrip(" \t>").rstrip()
            fence = None if bare.startswith(fence) and not bare.strip(fence[0]) else fence
        elif (opening := _FENCE.match(line)) or not line.strip():
            fence = opening[1] if opening else None
            yield "\n".join(lines)
            lines = []
        else:
            lines.append(line)
    yield "\n".join(lines)


def _without_spans(paragraph: str) -> tuple[str, bool]:
    """A paragraph's prose, and whether it ends at three backticks that nothing closes."""
    runs = [match.span() for match in _BACKTICKS.finditer(paragraph)]
    last_of_length = {end - start: start for start, end in runs}
    kept, position, open_length = [], 0, 0
    for start, end in runs:
        length = end - start
        if length == open_length:
            position, open_length = end, 0
        elif not open_length and last_of_length[length] > start:
            kept.append(paragraph[position : start + 1])
            open_length = length
        elif not open_length and length >= 3:
            return "".join([*kept, paragraph[position:start]]), True
    return "".join([*kept, paragraph[position:]]), False
