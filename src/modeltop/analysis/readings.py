"""What each memory reading does to a step: the forecast, and the alerts on memory and stalls."""

from modeltop.analysis import gpu_alerts
from modeltop.analysis.forecast import Expectation
from modeltop.analysis.step import Step
from modeltop.core.facts import MemoryRead
from modeltop.core.units import GIB, MIB, duration, size

_LEAST_STALL = 30.0
_STALL_FACTOR = 8
_UNPACED_STALL = 120.0
_STOPPED_STALL = 5.0
_SIGN_OF_GROWTH = 4 * MIB


def low_mark(total: int) -> int:
    """With less than this available, memory is low."""
    return min(total * 3 // 100, 2 * GIB)


def observe(step: Step, t: float, reading: MemoryRead) -> None:
    """Takes in one reading."""
    has_grown = _allocated(reading) > _allocated(step.memory.reading) + _SIGN_OF_GROWTH
    measure(step, t, reading)
    gpu_alerts.watch_throttle(step, t, reading)
    gpu_alerts.watch_fallback(step, t)
    if step.loading.note_move(t, step.model.size) or (has_grown and not step.progress.begun):
        step.progress.moved_at = t
    if step.loading.began:
        _forecast(step, t, reading)
    host = reading.host
    if host.available < low_mark(host.total):
        step.alerts.add(t, "low_memory", f"only {size(host.available)} of {step.memory.pool_name} is left")
    elif host.available > 2 * low_mark(host.total):
        step.alerts.calm("low_memory")
    if step.alive and reading.usage:
        step.activity.cpu.add(t, reading.usage.cpu, keep=6)
        step.activity.stopped_at = (step.activity.stopped_at or t) if reading.usage.state == "T" else None
        if stall := _stall(step, t, reading):
            step.alerts.add(t, "stalled", stall)
        else:
            step.alerts.calm("stalled")


def measure(step: Step, t: float, reading: MemoryRead) -> None:
    """Takes in a reading's figures, and draws no conclusion."""
    step.memory.add(t, reading)
    step.activity.meter.add(t, reading, step.offloads)


def _allocated(reading: MemoryRead | None) -> int:
    return reading.usage.own + reading.held_on_gpus if reading and reading.usage else 0


def _forecast(step: Step, t: float, reading: MemoryRead) -> None:
    model, engine = step.model, step.engine
    all_on_gpu = engine.always_offloads or (bool(model.layers_total) and model.layers_offloaded == model.layers_total)
    expect = Expectation(copies_all=engine.runs_one_gguf, pins_mapping=all_on_gpu and step.memory.unified)
    step.forecaster.add(t, reading, step.loading.position(model.size), step.memory.pool_name, expect)
    forecast = step.forecaster.result
    if forecast.fits is False:
        step.alerts.add(t, "will_not_fit", f"{forecast.refusal} (not counting context buffers)")
    elif forecast.fits:
        step.alerts.calm("will_not_fit")


def _stall(step: Step, t: float, reading: MemoryRead) -> str | None:
    """What to say, where the job has stood still for too long."""
    stopped_at, progress = step.activity.stopped_at, step.progress
    if stopped_at is not None and t - stopped_at >= _STOPPED_STALL and step.process:
        return f"the process is stopped: `kill -CONT {step.process.pid}` resumes it"
    loading = step.loading.under_way
    counting = progress.total is not None and not step.signs.finished and not step.task.converses
    if progress.moved_at is None or step.ready or not (loading or counting):
        return None
    busy = bool(step.is_busy)
    still = t - progress.moved_at
    if (usual_gap := _usual_gap(step)) is None:
        # With no pace to judge by, only an idle process has stalled.
        stalled = still >= _UNPACED_STALL and not busy
    else:
        stalled = still >= max(_STALL_FACTOR * usual_gap, _LEAST_STALL)
    if not stalled:
        return None
    return f"{'the load' if loading else 'the work'} has not moved for {duration(still)}: {_why(step, reading, busy)}"


def _usual_gap(step: Step) -> float | None:
    """The longest that it has taken between two moves, where that says how long the next may take."""
    progress = step.progress
    counts_steadily = progress.done is not None and step.task.has_steady_pace
    if not step.loading.under_way:
        return (progress.rate.longest_gap or progress.pass_seconds) if counts_steadily else None
    is_nearly_over = (step.loading.position(step.model.size).fraction or 0) >= 0.98
    return step.loading.rate.longest_gap if counts_steadily or not is_nearly_over else None


def _why(step: Step, reading: MemoryRead, busy: bool) -> str:
    if (step.memory.swapping.per_second or 0) > MIB:
        return "the machine is swapping"
    if reading.usage and reading.usage.state == "D":
        return "it is waiting for the disk"
    if not busy:
        return "it is idle, not waiting for the disk"
    is_mapping = step.engine.can_load_unmapped and step.invocation is not None and step.invocation.maps_model
    if is_mapping and step.loading.under_way:
        return "it is using the CPU (try it with mmap turned off)"  # the flag for that differs between builds
    return "it is using the CPU"
