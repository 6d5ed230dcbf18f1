"""Takes its orders from the command that started it, answers, and records until the run ends."""

import contextlib
import json
import os
import shutil
import signal
import sys

from modeltop.core import codec
from modeltop.core.errors import UserError, reason
from modeltop.recorder import begin, debug
from modeltop.store.starter import Orders


def main(folder: str, channel: int, lock: int) -> None:
    """Never returns. `channel` is a socket to the starter, and `lock` is the run's lock, already taken."""
    if os.fork():  # the starter must not be left with a child that outlives it
        os._exit(0)
    # A handler, unlike an ignored signal, is not passed on: the job gets the defaults whatever we inherited.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "CHLD", "TSTP", "TTIN", "TTOU", "ALRM"):
        signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)
    with open(channel, "rb", closefd=False) as requests:
        orders = codec.from_plain(Orders, json.loads(requests.readline()))
    debug.log("recording", folder)
    recorder = None
    answer: dict[str, object]
    try:
        recorder, warnings = begin.begin(folder, lock, orders)
        answer = {"warnings": warnings}
    except (UserError, OSError) as error:
        debug.log_fault("starting")
        if orders.command or orders.pid:
            shutil.rmtree(folder, ignore_errors=True)
        told = error if isinstance(error, UserError) else UserError(f"cannot write to {folder}: {reason(error)}")
        answer = {"error": str(told), "status": told.status}
    with contextlib.suppress(OSError):
        os.write(channel, json.dumps(answer).encode() + b"\n")
    os.close(channel)
    if recorder:
        recorder.record()
    debug.log("leaving")
    os._exit(0)  # a thread may be stuck in the GPU driver


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
