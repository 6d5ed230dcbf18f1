"""Lets a panel say what matters most, and leave out the rest where rows are short."""

from modeltop.widgets.drawing.pen import Line


class Stack:
    """Rows, each with a rank. Where there are too many, those of the highest rank are left out first."""

    def __init__(self) -> None:
        self._rows: list[tuple[int, Line]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, rank: int, *lines: Line) -> None:
        """Adds rows at the bottom."""
        self._rows += [(rank, line) for line in lines]

    def add_blank(self, rank: int) -> None:
        """Adds an empty row at the bottom."""
        self.add(rank, [])

    def within(self, height: int) -> list[Line]:
        """The rows that are kept at this height, in their order."""
        ranked = sorted(range(len(self._rows)), key=lambda n: self._rows[n][0])
        return [self._rows[n][1] for n in sorted(ranked[: max(height, 0)])]

    def count(self, up_to_rank: int) -> int:
        """How many rows have this rank or a lower one."""
        return sum(rank <= up_to_rank for rank, _ in self._rows)
