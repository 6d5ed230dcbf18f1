"""Starts a recorder, apart from this process and its terminal."""

import contextlib
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys

from msgspec import Struct, field

from modeltop.core import codec
from modeltop.core.errors import UserError, reason
from modeltop.core.facts import Resumed
from modeltop.store import home, record


class Orders(Struct, frozen=True):
    """What a recorder is to do: launch `command`, attach to `pid`, or with neither take a run over.

    They go through a socket, so the job's command is not in the recorder's own, where `pgrep` would match it.
    """

    command: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    inherited: tuple[int, ...] = ()
    stdin: int | None = None
    terminal: int | None = None  # for the job to run on; `stdin` then brings a copy of what it prints there
    pid: int | None = None
    log: str | None = None
    folder: str | None = None
    name: str | None = None
    min_free: str | None = None
    on_event: str | None = None
    max_log: int = 2**30
    resumed: Resumed | None = None
    viewer_output: tuple[int, ...] = ()  # device and inode: following this file would copy our own output for ever

    @property
    def descriptors(self) -> tuple[int, ...]:
        """The open files that go with these orders."""
        return (*self.inherited, *(one for one in (self.stdin, self.terminal) if one is not None))


class Starting:
    """A recorder on its way up. The caller can do other work before it calls `wait`."""

    def __init__(self, folder: str, lock: int, orders: Orders, prefix: tuple[str, ...] = ()) -> None:
        self.folder = folder
        self._channel, theirs = socket.socketpair()
        passed = [theirs.fileno(), lock, *orders.descriptors]
        command = [*prefix, sys.executable, "-m", "modeltop.recorder", folder, str(theirs.fileno()), str(lock)]
        paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        environment = os.environ | {"MODELTOP_HOME": home.state_folder()}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
        null = subprocess.DEVNULL
        errors = os.path.join(home.state_folder(), home.DEBUG_LOG) if home.is_debugging() else os.devnull
        try:
            with open(errors, "ab", opener=home.private) as stderr:
                # It starts in /, since the job's folder could shadow its imports.
                self._first = subprocess.Popen(
                    command, stdin=null, stdout=null, stderr=stderr, cwd="/", env=environment, pass_fds=passed,
                    start_new_session=True,
                )  # fmt: skip
        finally:
            theirs.close()
            os.close(lock)
        with contextlib.suppress(OSError):
            self._channel.sendall(codec.to_json(orders) + b"\n")

    def wait(self) -> list[str]:
        """Returns its warnings once the run is under way."""
        with self._channel, self._channel.makefile("rb") as answers:
            try:
                answer = json.loads(answers.readline())
            except (OSError, ValueError):
                answer = {"error": "the recorder did not start"}
        self._first.wait()
        if "error" in answer:
            raise UserError(answer["error"], answer.get("status"))
        return list(answer["warnings"])


def _lock(folder: str) -> int | None:
    lock = home.private(os.path.join(folder, home.LOCK), os.O_RDWR | os.O_CREAT)
    for _ in range(200):  # a viewer's look at the lock takes it for a moment
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        if home.is_held(lock):
            break
    os.close(lock)
    return None


def start(orders: Orders) -> Starting:
    """Makes a new record, and starts its recorder."""
    from modeltop.probes.systemd import scope_prefix

    folder = record.create_folder()
    try:
        if (lock := _lock(folder)) is None:
            raise BlockingIOError(0, "another process holds its lock")
        return Starting(folder, lock, orders, scope_prefix())
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise UserError(f"cannot start a recorder in {folder}: {reason(error)}") from None


def take_over(folder: str) -> bool:
    """Whether the run has a recorder again. Of several commands that try at once, one starts it."""
    try:
        if (lock := _lock(folder)) is not None:
            Starting(folder, lock, Orders()).wait()
    except (OSError, UserError):
        return False
    return True
