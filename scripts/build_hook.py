"""Refuses to build where the two symlinks did not survive: the package would install without its screen."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RequireLinkedFolders(BuildHookInterface):
    """Stops a build that would lack the screen."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name in ("tui", "widgets"):
            if not Path(self.root, "src/modeltop", name, "__init__.py").is_file():
                raise RuntimeError(
                    f"src/modeltop/{name} must be a symlink to ../../{name}. A zip archive or a clone with "
                    "core.symlinks=false loses it: use `git clone -c core.symlinks=true`."
                )
