"""Runs of each real shape, as series of samples, for machines that are not here."""

from modeltop.analysis.run import Analysis
from modeltop.analysis.snapshots import SnapshotBuilder
from modeltop.core import facts as f
from modeltop.core.units import GIB
from modeltop.store import record
from modeltop.store.samples import SampleWriter

GB10 = "ds4: Linux cuda backend set oom_score_adj=1000\nds4: CUDA backend initialized on NVIDIA GB10 (sm_121) dev=0\n"
PID = 4242


class Simulation:
    """Amounts are in GiB."""

    def __init__(
        self, command=("ds4", "-m", "m.gguf"), model=None, total=121, available=113, repackable=0, swap=0, is_job=True
    ):
        self.analysis, self.t = Analysis(recorded=True), 0.0
        self.run = f.Run(1, "20260805-112116-000", None, command, 1785928876.0, PID)
        self.total, self.available, self.swap = total, available, swap
        self.samples, self.log = [], b""
        if is_job:
            self.add(f.ProcessStarted(PID, 1.0, 0.0, command))
        if model:
            self.add(f.HeaderRead(PID, "m.gguf", int(model * GIB), "A Model 284B", 284 * 10**9, int(repackable * GIB)))

    def add(self, fact, seconds=0.001):
        self.t = round(self.t + seconds, 3)
        self.samples.append(f.Sample(self.t, len(self.log), fact))
        self.analysis.take(self.samples[-1])

    def say(self, text):
        self.log += text.encode()
        self.analysis.now = round(self.t + 0.001, 3)
        self.analysis.read(text.encode())
        self.add(f.Tick())

    def cached(self, amount):
        self.say(f"ds4: CUDA loading model tensors {amount:.2f} GiB cached\n")

    def read(self, done, total, source="bytes read", finished=False):
        self.add(f.LoadRead(PID, int(done * GIB), int(total * GIB), source, finished))

    def memory(self, unified=None, own=0.2, mapped=0, others=0, gpus=(), seconds=1, state="S", cpu=0.0, swapped=None):
        left = int(max(self.available - (unified or 0) - own - others, 0) * GIB)
        host = f.Host(int(self.total * GIB), left, left // 8, left - left // 8, int(self.swap * GIB), 0, swapped)
        if unified is not None:
            gpus = (f.Gpu("NVIDIA GB10", run=int(unified * GIB), unified=True, utilization=3, watts=14, celsius=48),)
        self.add(f.MemoryRead(host, f.Usage(int(own * GIB), int(mapped * GIB), 0, state, cpu), tuple(gpus)), seconds)
        return left

    def end(self, code=None, signal=None, **evidence):
        self.add(f.ProcessExited(PID, code, signal, **evidence))
        self.add(f.Ended("finished", code, signal, True))

    def write(self, folder):
        """Makes a record of it, and returns the writer of its samples."""
        folder.mkdir()
        record.write_run(str(folder), self.run)
        (folder / "output.log").write_bytes(self.log)
        writer = SampleWriter(str(folder), self.run)
        for sample in self.samples:
            writer.add(sample)
        return writer

    @property
    def snapshot(self):
        return SnapshotBuilder(self.analysis, self.run, True).snapshot()

    @property
    def step(self):
        return self.snapshot.step

    def alerts(self, kind):
        return [alert for alert in self.step.alerts if alert.kind == kind]


def card(used, run, total=24):
    return f.Gpu(
        "NVIDIA GeForce RTX 4090",
        int(total * GIB),
        int(used * GIB),
        int(run * GIB),
        utilization=97,
        watts=310,
        celsius=64,
    )


def founding_load(model=99.2, until=None):
    """240 MiB/s, counted every 10 s, at 1.22 bytes of memory for each."""
    run = Simulation(model=model)
    run.say(GB10 + "ds4: CUDA preparing model tensor mappings\n")
    for second in range(1, 1000):
        done = min(second * 0.235, model or 1000)
        if second % 10 == 0:
            run.cached(done)
        if not run.memory(unified=done * 1.22) or done == model or second == until:
            return run
    raise AssertionError("the load never ended")
