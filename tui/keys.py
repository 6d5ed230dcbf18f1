"""A screen's keys stand in one table, which gives its bindings, its hints and its help."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from textual.binding import Binding, BindingType


class Key(NamedTuple):
    """`keys` and `action` are written as Textual takes them, and `label` is how the keys are shown.

    It stands in the bottom row where it has a `hint`, and on the help page where it has `help`. One key may have
    several entries: the first whose action the screen's `check_action` allows is the one that counts.
    """

    keys: str
    action: str
    label: str = ""
    hint: str = ""
    help: str = ""
    priority: bool = False  # it acts before the keys that were typed right behind it


APP_KEYS = (
    Key("t", "next_theme", "t", help="Dark, light, or the terminal's own colours."),
    Key("ctrl+z", "suspend_process", "ctrl-z", help="Suspend the screen. The job goes on.", priority=True),
)


def bindings_of(keys: Iterable[Key]) -> list[BindingType]:
    """The table, as a screen's `BINDINGS`."""
    return [Binding(key.keys, key.action, priority=key.priority) for key in keys]


def help_of(keys: Iterable[Key]) -> Sequence[tuple[str, str]]:
    """The table, as rows of the help page."""
    return [(key.label, key.help) for key in keys if key.help]
