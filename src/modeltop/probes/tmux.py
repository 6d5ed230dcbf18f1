"""Finds the tmux pane that a process prints to, and asks tmux for its text or for a pane beside it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from modeltop.probes import process
from modeltop.probes.system import command_output


class Pane(NamedTuple):
    """A pane of the server that `client` reaches. `leader` is the process that tmux started in it."""

    client: tuple[str, ...]
    name: str  # such as %3
    leader: int

    def has_pipe(self) -> bool:
        """Whether its output is being piped somewhere. A pane can have only one pipe."""
        return command_output(*self.client, "display", "-p", "-t", self.name, "#{pane_pipe}").strip() != "0"

    def text(self, rows_of_history: int | None = None, then_pipe_to: str | None = None) -> str | None:
        """What it shows, and its history, with wrapped lines joined. None where the pane has gone.

        tmux reads no output between two commands of one call, so a pipe starts exactly where the text ends.
        """
        start = "-" if rows_of_history is None else f"-{rows_of_history}"
        commands = ["display", "-p", "-t", self.name, "#{cursor_x}"]
        commands += [";", "capture-pane", "-p", "-J", "-S", start, "-t", self.name]
        if then_pipe_to:
            commands += [";", "pipe-pane", "-t", self.name, then_pipe_to]
        column, _, rows = command_output(*self.client, *commands).partition("\n")
        if not column.isdecimal():
            return None
        return rows.rstrip("\n") + ("\n" if column == "0" else "")

    def has_put_in_background(self, pid: int) -> bool:
        """Whether its shell has taken the terminal back from this process. Whatever a shell itself runs is its own."""
        return pid != self.leader and process.is_in_background(pid)

    def split(self, command: Sequence[str], side_by_side: bool) -> "Pane | None":
        """Runs a command in a new pane next to this one, which keeps the focus. None where there is no room."""
        way = ("-h", "-l", "50%") if side_by_side else ("-v", "-b", "-l", "40%")
        options = ("-d", *way, "-c", "/", "-t", self.name, "-P", "-F", "#{pane_id} #{pane_pid}")
        made = command_output(*self.client, "split-window", *options, *command).split()
        return Pane(self.client, made[0], int(made[1])) if made else None

    def close(self) -> None:
        """Ends the pane, and what runs in it."""
        command_output(*self.client, "kill-pane", "-t", self.name)

    def close_pipe(self) -> None:
        """Closes whatever pipe it has."""
        command_output(*self.client, "pipe-pane", "-t", self.name)


def pane_of(pid: int, terminal: str) -> Pane | None:
    """The pane whose terminal this is. The process's own variables are inherited, so they may be stale or absent."""
    named = (variables.get("TMUX", "").rsplit(",", 2)[0] for variables in (process.environment(pid), os.environ))
    for socket in dict.fromkeys([*filter(None, named), None]):
        client = ("tmux", "-u", "-S", socket) if socket else ("tmux", "-u")
        for row in command_output(*client, "list-panes", "-a", "-F", "#{pane_tty} #{pane_id} #{pane_pid}").splitlines():
            its_terminal, name, leader = row.split()
            if its_terminal == terminal:
                return Pane(client, name, int(leader))
    return None
