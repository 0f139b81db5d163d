"""Laying out a tree of boxes: across for a wide screen, and down for a phone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from flowbound.core.data import clip

WIDTH, HEIGHT, CHIP_HEIGHT = 200, 76, 28
_MARGIN, _ROW_GAP, _CHIP_GAP, _INDENT, _BEND = 8, 20, 6, 22, 12
_PHONE_WIDTH, _LABEL_HEIGHT = 320, 20
_LONGEST_LABEL, _LETTER_WIDTH = 22, 6.8


@dataclass(frozen=True)
class Chip:
    """Something small that hangs under a box, such as a team call."""

    text: str
    href: str


@dataclass(eq=False)
class Box:
    key: str
    title: str
    subtitle: str
    href: str
    hop: str
    """The label of the arrow that leads here."""
    status: str = ""
    note: str = ""
    kind: str = "run"
    count: int = 1
    is_chosen: bool = False
    chips: list[Chip] = field(default_factory=list)
    children: list["Box"] = field(default_factory=list)
    also_from: list[tuple[str, str]] = field(default_factory=list)
    """Other boxes that lead here, by key, each with its arrow's label."""

    @property
    def height(self) -> int:
        return HEIGHT + len(self.chips) * (CHIP_HEIGHT + _CHIP_GAP)


@dataclass(frozen=True)
class Placed:
    box: Box
    x: float
    y: float
    width: float


@dataclass(frozen=True)
class Arrow:
    path: str
    label: str
    x: float
    y: float
    """Where the label's baseline is centred or, going down, begins."""
    is_faint: bool = False


@dataclass
class Drawing:
    width: float = 0
    height: float = 0
    boxes: list[Placed] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    starts: list[tuple[float, float]] = field(default_factory=list)


def walk(boxes: Sequence[Box], depth: int = 0, parent: Box | None = None) -> Iterator[tuple[Box, int, Box | None]]:
    """Each box, its depth and its parent. Parents come first."""
    for box in boxes:
        yield box, depth, parent
        yield from walk(box.children, depth + 1, box)


def across(roots: Sequence[Box]) -> Drawing:
    """A column for each depth, and a row for each leaf. A first child lies level with its parent."""
    drawing = Drawing()
    placed: dict[str, Placed] = {}
    columns = _columns(roots)
    gaps: dict[int, float] = {}
    for box, column in columns.items():
        gaps[column] = max(gaps.get(column, 0), round(len(_short(box.hop)) * _LETTER_WIDTH) + 44)
    lefts = [
        sum(gaps.get(each, 0) for each in range(column + 1)) + column * WIDTH
        for column in range(max(gaps, default=0) + 1)
    ]
    top = bottom = float(_MARGIN)
    for box, _, parent in walk(roots):
        if placed and (parent is None or box is not parent.children[0]):
            top = bottom + _ROW_GAP
        bottom = max(bottom, top + box.height)
        here = placed[box.key] = Placed(box, _MARGIN + lefts[columns[box]], top, WIDTH)
        level = top + HEIGHT / 2
        if parent is None:
            drawing.starts.append((_MARGIN + 4, level))
        start = _exit(placed[parent.key]) if parent else drawing.starts[-1]
        gap = gaps[columns[box]]
        label_x = here.x - (gap - _BEND) / 2
        drawing.arrows.append(
            Arrow(_elbow(start, here.x - gap + _BEND, (here.x, level)), _short(box.hop), label_x, level - 7)
        )
    drawing.boxes = list(placed.values())
    drawing.width, drawing.height = _MARGIN * 2 + lefts[-1] + WIDTH, bottom + _MARGIN
    _add_other_arrows(drawing, placed, gaps={key: gaps[columns[each.box]] for key, each in placed.items()})
    return drawing


def down(roots: Sequence[Box]) -> Drawing:
    """One box to a row. Only a fork indents, so that a long chain keeps its width."""
    drawing, top = Drawing(width=_PHONE_WIDTH), float(_MARGIN)
    placed: dict[str, Placed] = {}
    keys = {box.key for box, _, _ in walk(roots)}
    for box, _, parent in walk(roots):
        above = placed[parent.key] if parent else None
        is_fork = parent is not None and len(parent.children) > 1
        left = min(above.x + is_fork * (_INDENT + 12), _PHONE_WIDTH - WIDTH) if above else 2
        top += _LABEL_HEIGHT + 14 + (_ROW_GAP if above is None and placed else 0)
        placed[box.key] = Placed(box, left, top, _PHONE_WIDTH - 2 - left)
        rail = (above.x if above else left) + 12
        if above is None:
            drawing.starts.append((rail, top - 30))
        start = above.y + HEIGHT if above else top - 30
        path = f"M{rail} {start}V{top + HEIGHT / 2 - 8}q0 8 8 8H{left}" if left > rail else f"M{rail} {start}V{top}"
        others = sum(key in keys for key, _ in box.also_from)
        label = _short(box.hop) + (f" (and {others} more {'ways' if others > 1 else 'way'} in)" if others else "")
        drawing.arrows.append(Arrow(path, label, max(left, rail + 12), top - (6 if left > rail else 13)))
        top += box.height
    drawing.boxes, drawing.height = list(placed.values()), top + _MARGIN
    return drawing


def _columns(roots: Sequence[Box]) -> dict[Box, int]:
    """A join lies to the right of all that it waits for."""
    depths = {box.key: depth for box, depth, _ in walk(roots)}
    columns: dict[Box, int] = {}
    for box, _, parent in walk(roots):
        awaited = [depths[key] for key, hop in box.also_from if hop == "after" and key in depths]
        columns[box] = max([columns[parent], *awaited]) + 1 if parent else 0
    return columns


def _add_other_arrows(drawing: Drawing, placed: dict[str, Placed], gaps: dict[str, float]) -> None:
    """One that leads back, as in a loop, goes round below its two ends."""
    for target in placed.values():
        for key, hop in target.box.also_from:
            if (source := placed.get(key)) is None:
                continue
            (x, y), level = _exit(source), target.y + HEIGHT - 12
            turn = target.x - gaps[target.box.key] + 2 * _BEND
            if source.x < target.x:
                path, label_at = _elbow((x, y), turn, (target.x, level)), ((turn + target.x) / 2, level + 15)
            else:
                low = max(source.y + source.box.height, target.y + target.box.height) + _ROW_GAP / 2
                path = f"M{x} {y}h6V{low}H{target.x - 16}V{level}H{target.x}"
                label_at = ((x + target.x) / 2, low + 4)
                drawing.height = max(drawing.height, low + _MARGIN)
            label = "" if hop == target.box.hop and source.x < target.x else _short(hop)
            drawing.arrows.append(Arrow(path, label, *label_at, is_faint=True))


def _exit(placed: Placed) -> tuple[float, float]:
    return placed.x + placed.width, placed.y + HEIGHT / 2


def _elbow(start: tuple[float, float], turn: float, end: tuple[float, float]) -> str:
    """Along, then up or down at `turn`, then along again."""
    if abs(end[1] - start[1]) < 12:
        return f"M{start[0]} {start[1]}H{turn}L{end[0]} {end[1]}"
    bend = 6 if end[1] > start[1] else -6
    return f"M{start[0]} {start[1]}H{turn - 6}q6 0 6 {bend}V{end[1] - bend}q0 {bend} 6 {bend}H{end[0]}"


def _short(label: str) -> str:
    return clip(label, _LONGEST_LABEL)


def both(roots: Sequence[Box]) -> dict[str, Drawing]:
    """The stylesheet shows the one that fits the screen."""
    return {"across": across(roots), "down": down(roots)}
