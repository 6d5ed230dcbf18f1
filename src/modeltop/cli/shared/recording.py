"""`run` and `attach`: start a recorder, then follow its run in the way that was asked for."""

import contextlib
import importlib
import os
import shlex
import stat
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import click
from msgspec.structs import replace

from modeltop.cli.shared import terminal
from modeltop.core.errors import UserError, reason
from modeltop.core.text import mask_command, one_line
from modeltop.core.units import parse_size
from modeltop.core.wrappers import unwrap
from modeltop.engines import engine_named, identify
from modeltop.store import record, starter


@dataclass(frozen=True)
class Options:
    name: str | None = None
    detach: bool = False
    plain: bool = False
    hold: bool = False
    keep_env: bool = False
    min_free: str | None = None
    on_event: str | None = None
    max_log: int = 2**30

    @property
    def floor(self) -> str | None:
        return self.min_free if self.min_free and parse_size(self.min_free, whole=2**40) else None

    def orders(self) -> starter.Orders:
        if self.name == "last":
            raise click.UsageError("a run cannot be named `last`, which means the newest one")
        try:
            folder = os.getcwd()
        except OSError:
            raise UserError("the current folder has been removed") from None
        output = os.fstat(1)
        return starter.Orders(
            folder=folder, name=self.name and one_line(self.name, 200), min_free=self.floor, on_event=self.on_event,
            max_log=self.max_log, viewer_output=(output.st_dev, output.st_ino),
        )  # fmt: skip


def job_environment(command: Sequence[str], environment: dict[str, str]) -> dict[str, str]:
    """The user's own variables, with those added that make the job tell more."""
    invocation = identify(unwrap(command))
    named = [*environment, *(word.partition("=")[0] for word in command)]
    return {"PYTHONUNBUFFERED": "1"} | engine_named(invocation.engine).job_variables(invocation, named) | environment


def _inherited_descriptors() -> tuple[int, ...]:
    """The job may have been given some, as in `-f <(cat a b)`."""
    inherited = []
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            inherited += [int(name)] * (int(name) > 2 and os.get_inheritable(int(name)))
    return tuple(inherited)


def _is_piped_in() -> bool:
    mode = os.fstat(0).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)


def launch(command: tuple[str, ...], options: Options) -> int:
    environment = terminal.original_environment()
    orders = replace(
        options.orders(), command=command, inherited=_inherited_descriptors(),
        environment=environment if options.keep_env else job_environment(command, environment),
    )  # fmt: skip
    findings: list[str] = []
    if options.detach:  # nobody is going to be watching when the recorder finds them
        from modeltop.cli.check import preflight

        findings = [finding.text for finding in preflight(command).findings]
    return _start(replace(orders, stdin=os.dup(0) if _is_piped_in() else None), options, findings)


def attach(target: str, log: str | None, options: Options) -> int:
    from modeltop.probes.host import HostProbe
    from modeltop.store import picker_entries

    pid = _pid_of(target)
    if folder := picker_entries.folder_recording(pid, picker_entries.recorded_pids()):
        ignored = [flag for flag, given in (("--log", log), ("--name", options.name)) if given]
        terminal.note(
            f"it is recorded already, as {os.path.basename(folder)}" + "".join(f"; {f} is ignored" for f in ignored)
        )
        if options.floor:
            record.ask(folder, f"guard-{parse_size(options.floor, HostProbe().read().total)}")
        return _follow(folder, options, owns=False)
    if log == "-" and not _is_piped_in():
        raise UserError("--log - needs a log piped in, as in `journalctl -fu NAME | modeltop attach NAME --log -`")
    if log and log != "-":
        log = _readable_log(log)
    return _start(replace(options.orders(), pid=pid, log=log, stdin=os.dup(0) if log == "-" else None), options)


def _readable_log(path: str) -> str:
    from modeltop.logs.decoding import Decoder, binary_kind

    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UserError(f"{path} is not a regular file: pipe a stream to `--log -` instead")
        with open(path, "rb") as file:
            start = b"".join(Decoder().feed(file.read(4096), last=True))
    except OSError as error:
        raise UserError(f"cannot read {path}: {reason(error)}") from None
    if kind := binary_kind(start):
        raise UserError(f"{path} is {kind}, not a log")
    return os.path.abspath(path)


def _pid_of(target: str) -> int:
    from modeltop.probes import discover, process

    if target.isdecimal():
        found = process.stat(int(target))
        if found is None or found.dead:
            raise UserError(f"there is no process {target}: it may have ended")
        return int(target)
    candidates = discover.named(target) if target else []
    if not candidates:
        raise UserError(f"no running process is named {target}: `modeltop` alone lists the model processes")
    if len(candidates) > 1:
        terminal.note(f"{len(candidates)} processes are named {target}: give one's pid")
        for one in candidates:
            terminal.say(f"  {one.pid:>7}  {one_line(shlex.join(mask_command(one.command)), 160)}", to_stderr=True)
        sys.exit(125)
    return candidates[0].pid


def _shows_screen(options: Options) -> bool:
    return not options.detach and not options.plain and terminal.is_interactive()


def _start(orders: starter.Orders, options: Options, findings: Sequence[str] = ()) -> int:
    piped = orders.stdin is not None
    starting = starter.start(orders)
    # Only the job may hold these open, or whatever feeds them would wait for us.
    for descriptor in (*orders.inherited, *([] if orders.stdin is None else [orders.stdin])):
        os.close(descriptor)
    if piped:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if _shows_screen(options):
        importlib.import_module("modeltop.tui.run_page")  # while the recorder starts
    warnings = starting.wait()
    for warning in (*findings, *warnings) if options.detach or _shows_screen(options) else ():
        terminal.note(f"warning: {warning}")
    return _follow(starting.folder, options, owns=bool(orders.command), piped=piped)


def _follow(folder: str, options: Options, owns: bool, piped: bool = False) -> int:
    if options.detach:
        terminal.say(os.path.basename(folder))
        return 0
    if _shows_screen(options):
        from modeltop.cli.shared import screens

        return screens.watch(folder, owns, options.hold, piped)
    from modeltop.cli.shared import plain

    return plain.follow(folder, owns)
