"""The colour of each role, under any Textual theme, or in the terminal's own sixteen."""

from collections.abc import Mapping

from rich.style import Style

from modeltop.widgets.drawing.bars import SHADES

_THEME_COLOURS = {
    "run": "primary",
    "load": "secondary",
    "work": "accent",
    "good": "success",
    "warn": "warning",
    "bad": "error",
}
_ANSI_COLOURS = {"run": "blue", "load": "cyan", "work": "magenta", "good": "green", "warn": "yellow", "bad": "red"}
_GREYS = {"text": 0.88, "dim": 0.6, "others": 0.62, "cache": 0.6, "faint": 0.28, "border": 0.26}


class Palette(dict[str, Style]):
    """A role is a colour's name, then `@n` for a shade of it, `!` for bold or `#` for a badge."""

    def __init__(self, theme: Mapping[str, str] | None = None, colours: bool = True) -> None:
        self._theme, self._colours = theme, colours

    def __missing__(self, role: str) -> Style:
        name, _, shade = role.rstrip("!#").partition("@")
        name, shade = {"accent": ("warn", ""), "own": ("work", "2")}.get(name, (name, shade))
        style = self._themed(name, shade) if self._theme else self._ansi(name, role)
        if role.endswith(("!", "#")):
            style += Style(bold=True, reverse=role.endswith("#") or None)
        self[role] = style
        return style

    def _ansi(self, name: str, role: str) -> Style:
        colour = _ANSI_COLOURS.get(name) if self._colours else None
        return Style(color=colour, dim=role == "own" or name in ("dim", "faint", "border", "cache") or None)

    def _themed(self, name: str, shade: str) -> Style:
        from textual.color import Color

        assert self._theme
        background = Color.parse(self._theme["background"])
        colour = Color.parse(self._theme[_THEME_COLOURS.get(name, "foreground")])
        if name in _THEME_COLOURS:
            # Some themes' colours are meant as fills, and are too close to the background for text.
            if abs(colour.brightness - background.brightness) < 0.33:
                colour = colour.blend(background.get_contrast_text(1), 0.3)
            strength = 0.42 + 0.58 * int(shade) / (SHADES - 1) if shade else 1.0
        else:
            strength = 1.0 if name == "figure" else _GREYS[name] + (0.1 if background.brightness > 0.5 else 0)
        return Style(color=background.blend(colour, strength, 1).rich_color, bgcolor=background.rich_color)
