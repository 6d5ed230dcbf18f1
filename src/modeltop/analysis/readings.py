"""What each memory reading does to a step: the forecast, and the alerts on memory and stalls."""

from modeltop.analysis import gpu_alerts, planning
from modeltop.analysis.forecast import Outlook
from modeltop.analysis.step import Step
from modeltop.core.facts import MemoryRead
from modeltop.core.units import GIB, MIB, duration, size

_LEAST_STALL = 30.0
_STALL_FACTOR = 8
_UNPACED_STALL = 120.0
_STOPPED_STALL = 5.0
_SIGN_OF_GROWTH = 4 * MIB
_TIME_TO_NAME_DEVICES = 0.5
_TIME_TO_SETTLE = 30.0


def low_mark(total: int) -> int:
    """With less than this available, memory is low."""
    return min(total * 3 // 100, 2 * GIB)


def observe(step: Step, t: float, reading: MemoryRead, attached: bool) -> None:
    """Takes in one reading. A job that was `attached` to may have taken much of its memory before the first."""
    step.forecaster.look(reading, is_before_load=not (attached or step.loading.has_moved(step.model.size)))
    has_grown = _allocated(reading) > _allocated(step.memory.reading) + _SIGN_OF_GROWTH
    measure(step, t, reading)
    gpu_alerts.watch_throttle(step, t, reading)
    gpu_alerts.watch_fallback(step, t)
    if step.loading.note_move(t, step.model.size) or (has_grown and not step.progress.begun):
        step.progress.moved_at = t
    forecast(step, t)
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
    step.memory.note_own_peak(reading, step.process.pid if step.process else None)
    step.activity.meter.add(t, reading, step.offloads)


def _allocated(reading: MemoryRead | None) -> int:
    return reading.usage.own + reading.held_on_gpus if reading and reading.usage else 0


def forecast(step: Step, t: float) -> None:
    """Makes the forecast anew, from the last reading."""
    reading, forecaster = step.memory.reading, step.forecaster
    if reading is None or step.exit or (step.memory.is_letting_go and not step.loading.finished):
        return
    plan = planning.plan_of_step(step, reading)
    # With no GPU in sight, the log may be about to name one that cannot be measured.
    may_name_a_gpu = t - (step.timing.began_at or 0) < _TIME_TO_NAME_DEVICES
    if not step.loading.began and (plan is None or (len(plan.pools) == 1 and may_name_a_gpu)):
        return
    outlook = Outlook(
        step.loading.position(step.model.size),
        plan,
        _is_settled(step, t, has_context_to_take=plan is not None and plan.demand.has_context),
        step.memory.unified,
        copies_all=step.engine.runs_one_gguf,
        may_convert=(step.model.path or "").endswith(".safetensors"),
    )
    forecaster.add(t, reading, outlook)
    if plan and not outlook.is_settled:
        caution = planning.caution_of(step, plan)
        forecaster.caution = caution and (forecaster.caution or caution)  # said once, though its figures move
    result = forecaster.result
    if result.fits is False:
        step.alerts.add(
            t, "will_not_fit", result.refusal + " (not counting the context)" * (not result.includes_context)
        )
    elif result.fits:
        step.alerts.calm("will_not_fit")


def _is_settled(step: Step, t: float, has_context_to_take: bool) -> bool:
    """Buffers are taken after the load, and are only filled by the first of the work."""
    is_at_work = bool(step.progress.done or step.ready or step.signs.finished)
    if not step.task.loads_model:
        return is_at_work
    has_had_time = t - (step.loading.ended_at or 0) > _TIME_TO_SETTLE
    return step.loading.finished and (is_at_work or has_had_time or not has_context_to_take)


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
