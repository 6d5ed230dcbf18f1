"""The `tee` processes that write a job's output to the log. The job's output then depends on nothing of ours."""

import os
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from modeltop.core.errors import UserError, reason
from modeltop.recorder.tree import Tree
from modeltop.store import home


class Tee(NamedTuple):
    """One that `echoes` also writes to the user's own output, and so may be held up by whatever reads that."""

    process: "subprocess.Popen[bytes]"
    echoes: bool


def start_tee(folder: str, source: int, echo: int | None = None, errors: int | None = None) -> Tee:
    """Starts one that reads `source`, and closes our copy of that."""
    null = subprocess.DEVNULL
    search = os.pathsep.join(("/usr/bin", "/bin", os.environ.get("PATH", "")))
    try:
        # With SIGPIPE and SIGXFSZ ignored, as Python has them, tee goes on draining while any of its outputs works.
        files = [home.OUTPUT] if echo is None else [home.OUTPUT, os.devnull]
        process = subprocess.Popen(
            ["tee", "-a", *files], stdin=source, stdout=null if echo is None else echo,
            stderr=null if errors is None else errors, cwd=folder, env={"PATH": search}, start_new_session=True,
            restore_signals=False,
        )  # fmt: skip
    except OSError as error:
        raise UserError(f"cannot start tee: {reason(error)}") from None
    finally:
        os.close(source)
    return Tee(process, echoes=echo is not None)


def running(tees: Iterable[Tee], tree: Tree) -> list[Tee]:
    """Those that have not been seen to end."""
    return [tee for tee in tees if tee.process.pid in tree.helpers]
