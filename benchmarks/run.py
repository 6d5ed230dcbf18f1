"""Measures modeltop beside its peers, in one run, and prints the table of docs/performance.md.

python benchmarks/run.py [screen] [records] [logs] [slowdown] [flood]
"""

import contextlib
import fcntl
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import inputs
import psutil

HERE = Path(__file__).resolve().parent
WORK = Path(tempfile.mkdtemp(prefix="modeltop-bench"))
SECONDS = 40
ONE_REGEX = """
import re, sys
search = re.compile(r"\\[(\\d+)\\]([\\d.]+),|buffer size = +([\\d.]+) MiB").search
for line in open(sys.argv[1], errors="replace"): search(line)
"""
Row = tuple[str, str, str, str, bool]


def ratio(measure: str, ours: float, theirs: float, unit: str, peer: str, most: float) -> Row:
    return (
        measure,
        f"{ours:.3g} {unit}",
        f"{peer} {theirs:.3g} {unit}",
        f"{ours / theirs:.2f} × (≤ {most:g})",
        ours <= theirs * most,
    )


def on_terminal(ready: str, *command: object, seconds: float = SECONDS) -> dict[str, float]:
    words = [
        sys.executable,
        HERE / "ptycost",
        "--seconds",
        seconds,
        "--ready",
        ready,
        "--skip",
        "stream",
        "--",
        *command,
    ]
    return json.loads(subprocess.check_output(list(map(str, words))))


def first_frames(*programs: tuple[str, list[object]]) -> list[float]:
    """Medians, taken in turn so that all meet the same noise."""
    rounds = [
        [on_terminal(ready, *command, seconds=0.1)["first_frame_s"] for ready, command in programs] for _ in range(5)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def cost(*command: object) -> tuple[float, float]:
    """Seconds, and peak memory in MiB."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:  # ru_maxrss would start from this process's own size
        with contextlib.suppress(OSError, IndexError):
            peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.02)
    assert process.returncode == 0, command
    return time.perf_counter() - began, peak / 1024


def timed(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - began


def screen() -> Iterator[Row]:
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", WORK / "libnvidia-ml.so.1", HERE.parent / "tests/tools/nvml_stand_in.c"],
        check=True,
    )
    os.environ["LD_LIBRARY_PATH"] = str(WORK)
    job = ["bash", "-c", f"exec -a stream {sys.executable} {HERE / 'inputs.py'}"]
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # under another name, Python does not find its environment
    floor_command = [sys.executable, HERE / "floor.py"]
    floor, nvitop = on_terminal("ticks", *floor_command), on_terminal("%", "nvitop")
    btop = on_terminal("%", "env", f"XDG_CONFIG_HOME={WORK}", "btop")
    both = on_terminal("Memory", "modeltop", "run", "--", *job)
    yield ratio("CPU, viewer and recorder", both["cpu_percent"], nvitop["cpu_percent"], "%", "nvitop", 1.5)
    yield ratio(
        "terminal traffic",
        both["terminal_bytes_per_s"] / 1000,
        btop["terminal_bytes_per_s"] / 1000,
        "kB/s",
        "btop",
        0.5,
    )

    run = subprocess.check_output(
        ["modeltop", "run", "--detach", "--", *job], stdin=subprocess.DEVNULL, text=True
    ).strip()
    recorder = psutil.Process(
        json.loads(subprocess.check_output(["modeltop", "report", run, "--json"]))["run"]["recorder_pid"]
    )

    def recorder_cpu() -> float:
        return (
            sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{recorder.pid}/task").glob("*/schedstat"))
            / 1e9
        )

    time.sleep(6)
    before = recorder_cpu()
    time.sleep(SECONDS)
    yield ratio(
        "CPU, recorder alone", (recorder_cpu() - before) / SECONDS * 100, nvitop["cpu_percent"], "%", "nvitop", 0.25
    )
    yield ratio(
        "memory (PSS), recorder", recorder.memory_full_info().pss / 2**20, nvitop["pss_mib"], "MiB", "nvitop", 1
    )
    viewer = on_terminal("Memory", "modeltop", "view", run, seconds=5)
    yield ratio("memory (PSS), viewer", viewer["pss_mib"], floor["pss_mib"], "MiB", "floor", 1.5)
    subprocess.run(["modeltop", "stop", run], capture_output=True, check=True)
    least, launch, view = first_frames(
        ("ticks", floor_command), ("Memory", ["modeltop", "run", "--", *job]), ("Memory", ["modeltop", "view", run])
    )
    yield ratio("first frame, `run`", launch, least, "s", "floor", 2)
    yield ratio("first frame, `view`", view, least, "s", "floor", 2)
    del os.environ["LD_LIBRARY_PATH"], os.environ["PYTHONPATH"]


def records() -> Iterator[Row]:
    home, locks, folders = Path(os.environ["MODELTOP_HOME"]), [], {}
    shutil.rmtree(home, ignore_errors=True)
    for name, seconds, chunks in (
        ("fresh", 60, 60),
        ("tenth", 8640, 1000),
        ("day", 86400, 10_000),
        ("week", 604_800, 10_000),
    ):
        folders[name] = inputs.long_record(home, name, seconds, chunks)
        locks.append((folders[name] / "recorder.lock").open("w"))
        fcntl.flock(locks[-1], fcntl.LOCK_EX)
    sizes = {
        name: sum(p.stat().st_size for p in folder.iterdir() if p.name != "output.log") / 1e6
        for name, folder in folders.items()
    }
    for name in ("day", "week"):
        yield f"record of a {name}, beside its log", f"{sizes[name]:.1f} MB", "", "(≤ 20 MB)", sizes[name] <= 20
    pairs = [(timed("modeltop", "status", "day"), timed(sys.executable, "-c", "import click")) for _ in range(30)]
    status, click = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    yield ratio("`status`, day-long run", status, click, "ms", "`import click`", 2)
    fresh, day = first_frames(*(("chunk", ["modeltop", "view", name]) for name in ("fresh", "day")))
    yield ratio("first frame, day-long run", day, fresh, "s", "fresh run", 2)
    yield from growth("run's length", ("modeltop", "report", "tenth"), ("modeltop", "report", "day"))
    short, long = (frame_cost(folders[name]) for name in ("tenth", "week"))
    yield ratio("a frame, 10,000 chunks and a week", long, short, "ms", "1,000 chunks", 1.5)


def frame_cost(folder: Path) -> float:
    from modeltop.store.reader import RecordSource
    from modeltop.widgets import chart, layout, pen

    source = RecordSource(str(folder))
    source.poll()
    times = []
    for _ in range(50):
        chart.chart.cache_clear()
        began = time.perf_counter()
        layout.final_panels(pen.Pen(), source.snapshot(), 120)
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def growth(what: str, small: tuple[object, ...], large: tuple[object, ...]) -> Iterator[Row]:
    (quick, lean), (slow, fat) = min(cost(*small) for _ in range(3)), min(cost(*large) for _ in range(2))
    yield ratio(f"ten times the {what}, time", slow, quick, "s", "a tenth", 12)
    yield (
        f"ten times the {what}, memory",
        f"{fat:.0f} MiB",
        f"a tenth {lean:.0f} MiB",
        f"{fat - lean:+.1f} MiB (≤ 20)",
        fat - lean <= 20,
    )


def logs() -> Iterator[Row]:
    imatrix, server = "imatrix-v5.pipe.log", "server-v5.pipe.log"
    for what, names in (("2,400 tiny imatrix jobs", [imatrix]), ("verbose imatrix and server", [imatrix, server])):
        large = inputs.repeated_log(names, 10**8, WORK / "large.log")
        pairs = [(timed("modeltop", "report", large), timed(sys.executable, "-c", ONE_REGEX, large)) for _ in range(5)]
        ours, loop = map(min, zip(*pairs, strict=True))
        yield ratio(f"`report`, 100 MB of {what}", ours, loop, "s", "one-regex loop", 2)
    small = inputs.repeated_log(names, 10**7, WORK / "small.log")
    yield from growth("log", ("modeltop", "report", small), ("modeltop", "report", large))
    for path, count in ((small, 10**6), (large, 10**7)):
        path.write_bytes(b"[1 word. x" * count)
    yield from growth("length of one line, to 100 MB", ("modeltop", "report", small), ("modeltop", "report", large))


def slowdown() -> Iterator[Row]:
    """By the job's own clock, on every core, in pairs whose order alternates."""
    folder = HERE.parent / ".cache/smollm2"
    job = ["llama-imatrix", "-m", folder / "smol-f16.gguf", "-f", folder / "calibration.txt", "-c", 128, "-b", 128]
    job += ["-t", os.cpu_count(), "--chunks", 24, "-o", WORK / "imatrix.gguf", "-lv", 4, "--log-file", WORK / "job.log"]

    def job_seconds(watched: bool) -> float:
        (WORK / "job.log").unlink(missing_ok=True)
        if watched:  # `script` gives the screen a terminal
            command = "stty rows 36 cols 120; modeltop run -- " + " ".join(map(str, job))
            timed(
                "env",
                "TERM=xterm-256color",
                "sh",
                "-c",
                'tail -f /dev/null --pid $$ | exec script -qec "$0" /dev/null',
                command,
            )
        else:
            timed(*job)
        stamps = [line.split()[0] for line in (WORK / "job.log").read_text().splitlines() if " I " in line[:20]]
        minutes, seconds, milliseconds, _ = stamps[-1].split(".")
        return int(minutes) * 60 + int(seconds) + int(milliseconds) / 1000

    pairs = [{watched: job_seconds(watched) for watched in (n % 2 == 0, n % 2 == 1)} for n in range(6)]
    changes = [(pair[True] / pair[False] - 1) * 100 for pair in pairs]
    change, noise = statistics.fmean(changes), 2 * statistics.stdev(changes) / len(changes) ** 0.5
    watched, alone = (statistics.fmean(pair[key] for pair in pairs) for key in (True, False))
    told = f"{change:+.1f} ± {noise:.1f} % (≤ 1, or the noise)"
    yield (
        "a real imatrix on every core, screen open",
        f"{watched:.2f} s",
        f"alone {alone:.2f} s",
        told,
        change <= max(1, noise),
    )


def flood() -> Iterator[Row]:
    """By the job's own clock: 3 GB of short lines, which is three times --max-log."""
    job = 'start=$(date +%s%N); yes a line of output | head -c 3G; echo $(($(date +%s%N) - start)) >"$0"'

    def job_seconds(*command: object) -> float:
        timed(*command)
        return int((WORK / "took").read_text()) / 1e9

    plain = f'sh -c "$0" {WORK}/took | tee {WORK}/flood.log >/dev/null; rm {WORK}/flood.log'
    recorded = f'modeltop wait "$(modeltop run --detach -- sh -c "$0" {WORK}/took)"; modeltop rm last'
    pairs = [(job_seconds("sh", "-c", recorded, job), job_seconds("sh", "-c", plain, job)) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    yield ratio("a job that prints 3 GB as fast as it can", ours, theirs, "s", "through `tee`", 1.1)


def main(names: list[str]) -> None:
    os.environ["MODELTOP_HOME"] = str(WORK / "home")
    print("| measure | modeltop | beside | ratio (target) | met |\n|---|---|---|---|---|")
    try:
        for part in (screen, records, logs, slowdown, flood):
            for *cells, met in part() if part.__name__ in names or not names else ():
                print(f"| {' | '.join(cells)} | {'yes' if met else '**no**'} |", flush=True)
    finally:
        shutil.rmtree(WORK)


if __name__ == "__main__":
    main(sys.argv[1:])
