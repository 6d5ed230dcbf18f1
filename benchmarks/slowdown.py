"""How much the monitor slows a real imatrix that has every core.

Whole runs differ by a tenth on a shared machine. So one run is timed in blocks of chunks, and the viewer and the
recorder are frozen for half of the blocks. They do their backlog as they thaw, which counts against them.
"""

import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
import termios
import threading
import time
from pathlib import Path

MODEL = Path(__file__).resolve().parents[1] / ".cache/smollm2"
BLOCK, PAIRS = 2, 150


def _drain(terminal: int) -> None:
    with contextlib.suppress(OSError):
        while os.read(terminal, 65536):
            pass


def _arrival(log: Path, chunk: int) -> float:
    with log.open("rb") as file:
        while b"[%d]" % chunk not in os.pread(file.fileno(), 2048, max(log.stat().st_size - 2048, 0)):
            if time.time() - log.stat().st_mtime > 60:
                raise SystemExit(f"the job did not reach chunk {chunk}")
            time.sleep(0.005)
    return time.perf_counter()


def pairs_of_blocks(work: Path) -> list[tuple[float, float]]:
    """Seconds with the monitor, and without."""
    job = ["llama-imatrix", "-m", MODEL / "smol-f16.gguf", "-f", work / "text.txt", "-c", 64, "-b", 64]
    job += ["-t", os.cpu_count(), "-o", work / "imatrix.gguf", "--output-frequency", BLOCK]
    (work / "text.txt").write_bytes((MODEL / "calibration.txt").read_bytes() * 8)
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 36, 120, 0, 0))
    threading.Thread(target=_drain, args=(ours,), daemon=True).start()
    viewer = subprocess.Popen(
        ["env", "TERM=xterm-256color", "modeltop", "run", "--name", "slowdown", "--", *map(str, job)],
        stdin=theirs, stdout=theirs, stderr=theirs,
    )  # fmt: skip
    time.sleep(15)  # past the load, and the recorder's hurried start
    report = json.loads(subprocess.check_output(["modeltop", "report", "slowdown", "--json"]))
    log = Path(os.environ["MODELTOP_HOME"], "runs", report["run"]["id"], "output.log")
    chunk = report["progress"]["done"] + 10

    def signal_monitor(number: int) -> None:
        for pid in (viewer.pid, report["run"]["recorder_pid"]):
            os.kill(pid, number)

    pairs, began = [], _arrival(log, chunk)
    try:
        for number in range(PAIRS):
            seconds = {}
            for watched in (number % 2 == 0, number % 2 == 1):
                signal_monitor(signal.SIGCONT if watched else signal.SIGSTOP)
                chunk += BLOCK
                ended = _arrival(log, chunk)
                seconds[watched], began = ended - began, ended
            pairs.append((seconds[True], seconds[False]))
    finally:
        signal_monitor(signal.SIGCONT)
        subprocess.run(["modeltop", "stop", "slowdown"], capture_output=True, check=False)
        viewer.wait()
        os.close(theirs)
    return pairs
