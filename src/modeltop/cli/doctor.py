"""`doctor`."""

import getpass
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator

from modeltop import __version__
from modeltop.cli.check import quiet_stdout, read_gpus
from modeltop.cli.shared import terminal
from modeltop.core.units import size
from modeltop.probes import kernel, process, system, systemd
from modeltop.probes.exits import ExitWatch
from modeltop.probes.gpus.nvidia import Nvidia
from modeltop.probes.host import HostProbe
from modeltop.store import home

Line = tuple[bool | None, str, str]
_MARKS = {True: "ok", False: "no", None: "--"}


def lines() -> list[str]:
    found = [*_memory(), *_endings(), *_surroundings()]
    heading = f"modeltop {__version__}, Python {platform.python_version()}, {platform.system()} {platform.release()}"
    return [heading, *(f"{_MARKS[good]}  {subject:<14}{text}" for good, subject, text in found)]


def _memory() -> Iterator[Line]:
    probe = HostProbe()
    probe.follow("self")
    host = probe.read()
    yield True, "RAM", f"{size(host.available)} of {size(host.total)} available"
    yield (
        (True, "cgroup", "its limit is the ceiling")
        if host.ceiling
        else (None, "cgroup", "no limit below the machine's RAM")
    )
    yield (
        (True, "swap", f"{size(host.swap_used)} of {size(host.swap_total)} used")
        if host.swap_total
        else (None, "swap", "none")
    )
    yield (
        host.pressure is not None,
        "pressure",
        "measured" if host.pressure is not None else "this system has no /proc/pressure",
    )
    gpus = read_gpus(host.total, patience=8)
    for gpu in gpus.cards:
        amount = (
            "unified with RAM" + (f", up to {size(gpu.limit)}" if gpu.limit else "") if gpu.unified else size(gpu.total)
        )
        figures = (
            ("a run's share", gpu.run),
            ("utilisation", gpu.utilization),
            ("power", gpu.watts),
            ("temperature", gpu.celsius),
        )
        lacking = ", ".join(name for name, value in figures if value is None)
        yield True, "GPU", f"{gpu.name}: {amount}" + (f"; not told: {lacking}" if lacking else "")
    if gpus.problem:
        yield False, "GPU", gpus.problem
    elif not gpus.cards:
        with quiet_stdout():
            why = Nvidia().problem or "the NVIDIA driver lists no GPU"
        yield None, "GPU", f"none: {why}, and there is no AMD or Apple GPU"
    counted = system.read_text("/proc/self/io")
    yield (
        bool(counted),
        "load",
        "mapped pages and bytes read" if counted else "only the log and the resident size: there is no /proc/PID/io",
    )


def _endings() -> Iterator[Line]:
    with subprocess.Popen(["/bin/sh", "-c", "read _; exit 3"], stdin=subprocess.PIPE) as child:
        born = process.stat(child.pid)
        watch = ExitWatch(child.pid, born.birth if born else 0)
    told = watch.wait_status() is not None
    yield told, "exit status", (
        "the kernel tells how a process under a wrapper ended" if told
        else "under a wrapper, often only the shell's message tells: PIDFD_GET_INFO needs Linux 6.15"
    )  # fmt: skip
    counted = kernel.oom_kills() is not None
    yield (
        counted,
        "OOM kills",
        "counted by the kernel" if counted else "not counted here, so that verdict is only ever `likely`",
    )
    readable = kernel.KernelLog().readable
    yield (
        readable,
        "kernel log",
        "names the victim of an OOM kill" if readable else "cannot be read (it needs root, outside a container)",
    )


def _surroundings() -> Iterator[Line]:
    user = _user_name()
    if systemd.kills_at_logout(user):
        yield False, "logout", (
            f"systemd kills your processes at logout. Run `loginctl enable-linger {user}`, so that a run's own scope "
            "outlives the session, or set KillUserProcesses=no in /etc/systemd/logind.conf"
        )  # fmt: skip
    else:
        yield True, "logout", "jobs outlive a logout"
    scoped = bool(systemd.scope_prefix())
    yield (
        scoped or None,
        "systemd scope",
        "each run gets its own" if scoped else "not used: no user manager accepts one, or a limit applies here",
    )
    has_tee = shutil.which("tee", path=f"/usr/bin:/bin:{os.environ.get('PATH', '')}") is not None
    yield has_tee, "tee", "found" if has_tee else "not found, and `run` needs it: install coreutils"
    folder = existing = home.state_folder()
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    writable = os.path.isdir(existing) and os.access(existing, os.W_OK)
    state = f"{size(shutil.disk_usage(existing).free)} free" if writable else "cannot be written: set MODELTOP_HOME"
    yield writable, "state folder", f"{folder}, {state}"
    glyphs = "ASCII, since the locale is not UTF-8" if terminal.ascii_only() else "UTF-8"
    yield True, "terminal", f"TERM={os.environ.get('TERM', '')}, {glyphs}"


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
