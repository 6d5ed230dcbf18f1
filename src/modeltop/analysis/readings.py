"""What each memory reading does to a step: the forecast, and the alerts on memory and stalls."""

from modeltop.analysis.forecast import Expectation
from modeltop.analysis.step import Step
from modeltop.core.facts import MemoryRead
from modeltop.core.units import GIB, MIB, duration, size

_LEAST_STALL = 30.0
_STALL_FACTOR = 8
_UNPACED_STALL = 120.0
_STOPPED_STALL = 5.0
_BUSY = 0.05  # of a core


def low_mark(total: int) -> int:
    return min(total * 3 // 100, 2 * GIB)


def observe(step: Step, t: float, reading: MemoryRead) -> None:
    held_before = _held(step.memory.reading)
    step.memory.add(t, reading)
    if step.loading.note_move(t, step.model.size) or (not step.working and _held(reading) > held_before + 4 * MIB):
        step.moved_at = t
    if step.loading.began:
        _forecast(step, t, reading)
    host = reading.host
    if host.available < low_mark(host.total):
        step.alert(t, "low_memory", f"only {size(host.available)} of {step.memory.pool_name} is left")
    elif host.available > 2 * low_mark(host.total):
        step.calm("low_memory")
    if step.alive and reading.usage:
        step.cpu.add(t, reading.usage.cpu, keep=6)
        step.stopped_at = (step.stopped_at or t) if reading.usage.state == "T" else None
        if stall := _stall(step, t, reading):
            step.alert(t, "stalled", stall)
        else:
            step.calm("stalled")


def _held(reading: MemoryRead | None) -> int:
    if reading is None or reading.usage is None:
        return 0
    return reading.usage.own + sum(gpu.run or 0 for gpu in reading.gpus)


def _forecast(step: Step, t: float, reading: MemoryRead) -> None:
    model = step.model
    all_on_gpu = step.engine == "ds4" or (model.layers_total and model.layers_offloaded == model.layers_total)
    expect = Expectation(step.engine in ("ds4", "llama.cpp"), bool(all_on_gpu) and step.memory.unified)
    step.forecaster.add(t, reading, step.loading.position(model.size), step.memory.pool_name, expect)
    forecast = step.forecaster.result
    if forecast.fits is False:
        step.alert(t, "will_not_fit", f"{forecast.refusal} (before context buffers)")
    elif forecast.fits:
        step.calm("will_not_fit")


def _stall(step: Step, t: float, reading: MemoryRead) -> str | None:
    if step.stopped_at is not None and t - step.stopped_at >= _STOPPED_STALL and step.process:
        return f"the process is stopped: `kill -CONT {step.process.pid}` resumes it"
    loading = step.loading.began and not step.loading.finished
    counting = step.total is not None and not step.finished and step.task != "generate"
    if step.moved_at is None or step.ready or not (loading or counting):
        return None
    busy = (step.cpu.per_second or 0) > _BUSY or any((gpu.utilization or 0) > 5 and gpu.run for gpu in reading.gpus)
    gap = (step.loading.rate if loading else step.pace).longest_gap or (None if loading else step.pass_seconds)
    # Without a pace to judge by, or where one tensor may take an hour, only an idle process has stalled.
    if gap is None or step.done is None or step.task == "quantize":
        paced = loading and gap is not None and (step.loading.position(step.model.size).fraction or 0) < 0.98
    else:
        paced = True
    still = t - step.moved_at
    if still < (max(_STALL_FACTOR * (gap or 0), _LEAST_STALL) if paced else _UNPACED_STALL) or (busy and not paced):
        return None
    if (step.memory.swapping.per_second or 0) > MIB:
        why = "the machine is swapping"
    elif reading.usage and reading.usage.state == "D":
        why = "it is waiting for the disk"
    elif busy:
        why = "it is using the CPU" + (" (try --no-mmap)" if loading and step.engine == "llama.cpp" else "")
    else:
        why = "it is idle, not waiting for the disk"
    return f"{'the load' if loading else 'the work'} has not moved for {duration(still)}: {why}"
