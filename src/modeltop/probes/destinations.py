"""Finds where a process's output ends up. It only looks at links: reading a pipe would steal the job's bytes."""

import contextlib
import os
import stat
from typing import NamedTuple

from modeltop.core.text import file_name
from modeltop.probes import process
from modeltop.probes.system import LINUX, number_after, read_link, read_text

_LONGEST_PIPELINE = 8


class Destination(NamedTuple):
    """`path` is the file's name, and `handle` reaches it even where that name does not."""

    path: str
    handle: str
    appends: bool


class Output(NamedTuple):
    """With no files, `why` says why not, unless the output reaches the recording's own pipe."""

    files: tuple[Destination, ...] = ()
    why: str | None = None


def find_output(pid: int, our_pipe: str | None) -> Output:
    if not process.is_readable(pid):
        return Output(why="it is another user's process: attach with sudo, or name its log with --log FILE")
    found = [_follow(pid, descriptor, our_pipe, _LONGEST_PIPELINE) for descriptor in (2, 1)]
    files = {place.path: place for output in found for place in output.files}
    reached = files or any(output.why is None for output in found)
    return Output(tuple(files.values()), None if reached else found[1].why)


def _follow(pid: int, descriptor: int, our_pipe: str | None, hops: int) -> Output:
    handle = f"/proc/{pid}/fd/{descriptor}"
    target = read_link(handle) if LINUX else process.open_files(pid).get(descriptor)
    if target is None:
        return Output(why=None if our_pipe else "its output goes to no file: name its log with --log FILE")
    if target == our_pipe:
        return Output()
    if target.startswith("pipe:") and hops:
        return _through_pipe(target, our_pipe, hops)
    if target.startswith(("/dev/pts/", "/dev/tty")):
        return Output(why="its output goes to a terminal: start it with `modeltop run`, or add `2>&1 | tee LOG`")
    if _is_file(handle if LINUX else target):
        flags = number_after(read_text(f"/proc/{pid}/fdinfo/{descriptor}"), "flags:")
        appends = flags is None or bool(int(str(flags), 8) & os.O_APPEND)
        return Output((Destination(target, handle if LINUX else target, appends),))
    if target == os.devnull:
        return Output(why="its output goes to /dev/null")
    return Output(why="its output goes to a service or socket: pipe its log to `modeltop attach NAME --log -`")


def handle_in_tee(descriptor: int) -> str | None:
    """The path through which tee holds the same file, as the first that it opened."""
    file = os.fstat(descriptor)
    for pid in process.all_pids() if LINUX else ():
        with contextlib.suppress(OSError):
            if process.command(pid)[:1] == ("tee",) and os.path.samestat(file, os.stat(f"/proc/{pid}/fd/3")):
                return f"/proc/{pid}/fd/3"
    return None


def _is_file(path: str) -> bool:
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


def _through_pipe(pipe: str, our_pipe: str | None, hops: int) -> Output:
    for reader in process.all_pids():
        if read_link(f"/proc/{reader}/fd/0") != pipe:
            continue
        onward = _follow(reader, 1, our_pipe, hops - 1)
        is_tee = file_name(next(iter(process.command(reader)), "")) == "tee"
        if is_tee and onward != Output():
            copies = (_follow(reader, n, our_pipe, 0) for n in sorted(process.open_files(reader)) if n > 2)
            return next((copy for copy in copies if copy.files), onward)
        return onward
    return Output(why="its output goes to a pipe: add `| tee LOG`, or name its log with --log FILE")
