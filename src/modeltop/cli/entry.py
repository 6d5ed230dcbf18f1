"""The `modeltop` command."""

from modeltop.cli.commands import main

__all__ = ["main"]
