"""Builds the Snapshot of an Analysis: each step's figures, and the verdict of the whole run."""

from modeltop.analysis.resume import resume, saved_chunks
from modeltop.analysis.run import Analysis
from modeltop.analysis.step import Step
from modeltop.analysis.verdict import Setting, judge
from modeltop.core.facts import Ended, ProcessExited, Run
from modeltop.core.invocation import identify, is_wrapper, timeout_of, unwrap
from modeltop.core.snapshot import (
    LIVE_OUTCOMES,
    Evidence,
    Forecast,
    Imatrix,
    Job,
    Pace,
    Perplexity,
    Quantize,
    RunInfo,
    Snapshot,
    Throughput,
    Verdict,
)
from modeltop.core.text import file_name, one_line
from modeltop.core.units import duration, signal_number
from modeltop.tasks.curve import MOST_POINTS

_MOST_ALERTS = 100
_MIXED = "jobs ran at the same time, and their lines cannot be told apart: give each its own `modeltop run`"


class View:
    """`live` is whether the job may still be running. `now` lets the clock run on between samples."""

    def __init__(self, analysis: Analysis, run: Run | None, live: bool, now: float | None = None) -> None:
        self._analysis, self._run = analysis, run
        self._live = live and analysis.ended is None
        self._now = max(now, analysis.now or 0) if now is not None and self._live else analysis.now
        self._ended = analysis.ended or (Ended("lost") if analysis.recorded and not self._live else None)

    def snapshot(self, step_number: int | None = None) -> Snapshot:
        """Of the whole run, or of one of its steps. Raises IndexError where there is no such step."""
        analysis, steps = self._analysis, self._job_steps()
        if step_number is None:
            step = analysis.current
            job = self._whole_run(self._job(step))
        else:
            step = steps[step_number - 1] if step_number else steps[len(steps)]
            job = self._job(step)
        stop = analysis.stop
        return Snapshot(
            job,
            self._run_info(),
            next((n for n, one in enumerate(steps, 1) if one is step), 1),
            len(steps),
            self._live,
            None if stop is None or not self._live else "stopping" if stop.signal else "stopping after the next save",
            tuple((analysis.unmeasured | ({"log": _MIXED} if step.mixed else {})).items()),
            tuple(analysis.gaps),
            self._truncations(),
        )

    @property
    def _is_lost(self) -> bool:
        return self._ended is not None and self._ended.how == "lost"

    def _truncations(self) -> tuple[str, ...]:
        steps, gaps = self._analysis.steps, []
        if self._is_lost:
            gaps.append(f"the samples stop after {duration(self._now or 0)}: later times, memory and exits are missing")
        if steps[-1].number > len(steps):
            gaps.append(f"only {len(steps):,} of {steps[-1].number:,} steps are kept")
        if any(step.curve.overflowed for step in steps):
            gaps.append(f"only the first {MOST_POINTS - 1:,} PPL points and the newest are kept")
        if sum(step.alert_count for step in steps) > _MOST_ALERTS:
            gaps.append(f"only the newest {_MOST_ALERTS} alerts are kept")
        return tuple(gaps)

    def jobs(self) -> list[Job]:
        return [self._job(step) for step in self._job_steps()]

    def _job_steps(self) -> list[Step]:
        return [step for step in self._analysis.steps if step.is_job]

    def _run_info(self) -> RunInfo | None:
        if (run := self._run) is None:
            return None
        first = next((step for step in self._analysis.steps if step.is_job), None)
        name = run.name or default_name(run.command, first)
        return RunInfo(run.id, name, run.command, run.started, self._analysis.recorder_pid, run.label)

    def _seconds(self, step: Step) -> float | None:
        if step.untimed or (self._is_lost and step.ended_at is None):
            return None
        if self._analysis.recorded:
            end = step.ended_at if step.ended_at is not None else self._now
            return None if end is None else round(max(end - (step.began_at or 0), 0), 3)
        if step.first_stamp is not None and step.last_stamp is not None and step.last_stamp > step.first_stamp:
            return step.last_stamp - step.first_stamp
        return step.logged_seconds

    def _verdict(self, step: Step) -> Verdict:
        analysis, ended = self._analysis, self._ended
        last = step is analysis.steps[-1]
        running = self._live and (step.alive or (last and step.exit is None))
        if running and not analysis.recorded and (step.finished or step.failures or step.deaths):
            running = False
        stop = analysis.stop if analysis.stop and analysis.stop.signal else None
        if step.ended_at is not None and step.ended_at < (analysis.stopped_at or 0):
            stop = None
        cut_off = ended is not None and ended.how != "finished"
        concerned = (step.exit is None and (last or step.alive)) if cut_off else last
        setting = Setting(
            analysis.recorded,
            running,
            self._seconds(step),
            stop if not (cut_off and concerned) else None,
            ended if concerned else None,
            ended.code if ended and (step.process.wrappers if step.process else not ended.direct) else None,
            self._timed_out(step, last),
            step.process is not None and not step.process.wrappers and "log" not in analysis.unmeasured,
        )
        verdict = judge(step, setting)
        own = step.exit
        return verdict._replace(exit_code=_shell_status(own) if own else None)

    def _timed_out(self, step: Step, last: bool) -> bool:
        if step.exit and step.exit.code == 0 and step.finished:
            return False
        if last and self._ended and self._ended.code == 124 and self._run and timeout_of(self._run.command):
            return True
        limit = step.process and step.process.timeout
        return bool(limit and (self._seconds(step) or 0) >= limit - 0.3 and not step.finished and step.exit)

    def _whole_run(self, job: Job) -> Job:
        analysis = self._analysis
        if not analysis.recorded:
            return job
        verdict = self._run_verdict(job.verdict)
        alerts = [alert for step in analysis.steps if step.alerts for alert in step.alerts][-_MOST_ALERTS:]
        phase = analysis.current.phase if job.phase == "done" and verdict.outcome != "succeeded" else job.phase
        seconds = None if self._now is None else round(self._now, 3)
        own_pid = self._run.pid if self._run and not is_wrapper(self._run.command) else None
        return job._replace(verdict=verdict, alerts=tuple(alerts), seconds=seconds, phase=phase, pid=job.pid or own_pid)

    def _run_verdict(self, current: Verdict) -> Verdict:
        """A step that did not succeed decides, unless a later one repeats its task on the same model and does."""
        if self._live:
            going = current.outcome in ("running", "ready")
            return current._replace(exit_code=None) if going else Verdict("running", "Running, between model jobs.")
        assert self._ended
        steps, stop = self._analysis.steps, self._analysis.stop
        verdicts = [self._verdict(step) for step in steps]
        standing: list[Verdict] = []
        forgiven = []
        for number, (step, verdict) in enumerate(zip(steps, verdicts, strict=True), 1):
            if verdict.outcome == "succeeded":
                continue
            later = zip(steps[number:], verdicts[number:], strict=True)
            if any(end.outcome == "succeeded" and _repeats(again, step) for again, end in later):
                forgiven.append(Evidence(f"step {number} was done again after this: {verdict.summary}"))
            else:
                lead = f"Step {number} of {len(steps)}: " if len(steps) > 1 else ""
                standing.append(verdict._replace(summary=lead + verdict.summary))
        verdict = next((one for one in standing if one.outcome == "failed"), standing[0] if standing else verdicts[-1])
        ended = self._ended
        code = _shell_status(ended)
        wrapped = steps[-1].process.wrappers if steps[-1].process else not self._run or is_wrapper(self._run.command)
        if verdict.outcome == "succeeded" and verdict.stopped_by is None and (wrapped or (code and not steps[-1].exit)):
            verdict = _after_the_last_job(verdict, ended, code, stop.by if stop and stop.signal else None, steps[-1])
        gaps = tuple(Evidence(gap) for gap in (*self._analysis.gaps, *self._truncations()))
        return verdict._replace(exit_code=code, evidence=(*verdict.evidence, *forgiven[-5:], *gaps))

    def _job(self, step: Step) -> Job:
        analysis, verdict = self._analysis, self._verdict(step)
        running = verdict.outcome in ("running", "ready")
        now = self._now if step.ended_at is None else step.ended_at
        invocation, guard = step.invocation, analysis.guard
        load = step.loading.view(step.model.size, now, running)
        if not analysis.recorded:
            seconds = self._seconds(step) if not load.finished else None
            load = load._replace(
                seconds=seconds, rate=load.rate or (load.done / seconds if load.done and seconds else None)
            )
        warnings = [finding.text for finding in step.inputs.findings] if step.inputs else []
        if guard and guard.problem:
            warnings.insert(0, f"the guard cannot act: {guard.problem}")
        return Job(
            verdict,
            one_line(invocation.program, 60) if invocation else None,
            step.process.pid if step.process else None,
            self._seconds(step),
            step.engine,
            step.task,
            "done" if verdict.outcome == "succeeded" else step.phase,
            step.model,
            load,
            step.memory.view(guard.floor if guard and not guard.problem else None),
            _pace(step, now, running),
            _perplexity(step),
            _imatrix(step, verdict),
            _quantize(step),
            Throughput(step.address, step.prompt_rate, step.generation_rate, tuple(step.rates)),
            _forecast(step, verdict),
            tuple(step.alerts),
            tuple(one_line(warning) for warning in warnings),
        )


def _repeats(later: Step, step: Step) -> bool:
    """The same task on the same model. Another type into another file is another quant, not a second try."""
    models = {file_name(one.model.path) for one in (later, step) if one.model.path}
    if later.task != step.task or len(models) > 1:
        return False
    ours, theirs = later.quantizing, step.quantizing
    return step.task != "quantize" or ours.target == theirs.target or ours.output == theirs.output


def _shell_status(end: Ended | ProcessExited) -> int | None:
    return 128 + (signal_number(end.signal) or 0) if end.signal else end.code


def _after_the_last_job(
    verdict: Verdict, ended: Ended, code: int | None, stopped_by: str | None, last: Step
) -> Verdict:
    """Every model job succeeded, but the script around them may not have got to its end."""
    if stopped_by == "guard":
        return Verdict(
            "failed", "Stopped by the guard, between model jobs.", "out_of_memory", "certain", stopped_by="guard"
        )
    if stopped_by:
        return Verdict("interrupted", "You stopped it between model jobs.", None, "certain", stopped_by="user")
    if ended.how != "finished":
        return Verdict("incomplete", "Its model jobs so far succeeded, but the record stops before the command's end.")
    if code and not (last.was_ready and code in (130, 143)):
        summary = f"Its model jobs succeeded, but the command around them ended with status {code}."
        return Verdict("failed", summary, "error", "certain", verdict.evidence)
    if code is None:
        summary = f"{verdict.summary} The exit status of the command around it is not known."
        return verdict._replace(summary=summary, certainty="likely")
    return verdict


def default_name(command: tuple[str, ...], step: Step | None = None) -> str:
    """Such as imatrix-smol-f16."""
    invocation = identify(unwrap(command))
    task = invocation.task or (step and step.task) or invocation.program
    model = (None if is_wrapper(unwrap(command)) else invocation.model) or (step and step.model.path)
    stem = file_name(model).removesuffix(".gguf").removesuffix(".safetensors") if model else ""
    return one_line("-".join(part for part in (task, stem) if part), 80).replace(" ", "-") or "run"


def _pace(step: Step, now: float | None, running: bool) -> Pace:
    by_bytes = step.unit == "tensors" and step.model.size
    done = step.quantizing.read if by_bytes else step.done
    total = step.model.size if by_bytes else step.total
    fraction = min(done / total, 1.0) if done is not None and total else None
    if by_bytes and step.done == step.total:
        fraction = 1.0
    rate = None if step.unit == "tensors" and not by_bytes else step.pace.per_second
    eta = step.pace.seconds_until(total, now) if rate and total else None
    if not rate and step.pass_seconds and step.unit == "chunks":
        rate = step.per_pass / step.pass_seconds
        eta = max(total - done, 0) / rate if total and done is not None else None
    each = 1 / rate if rate and step.unit == "chunks" else None
    return Pace(step.done, step.total, step.unit, fraction, eta if running else None, each)


def _perplexity(step: Step) -> Perplexity:
    curve, result = step.curve, step.result
    last = curve.points[-1] if curve.points else None
    return Perplexity(
        curve.points,
        len(curve.points),
        tuple(curve.bands),
        curve.outliers(),
        curve.first_nan,
        result.ppl,
        result.error,
        result.kld if result.kld is not None else last and last.kld,
        result.same_top if result.same_top is not None else last and last.same_top,
        step.chunk_size,
        step.inputs.text_id if step.inputs else None,
    )


def _imatrix(step: Step, verdict: Verdict) -> Imatrix:
    if step.task != "imatrix":
        return Imatrix()
    saved = step.saved if saved_chunks(step) is not None else None
    held = saved_chunks(step) if step.process else step.claimed_chunks
    resumable = verdict.outcome not in ("running", "succeeded") and verdict.cause not in ("non_finite", "output_failed")
    return Imatrix(
        step.imatrix_path,
        saved.claimed if saved else step.claimed_chunks,
        saved.complete if saved else None,
        None if step.done is None else max(step.done - int(held or 0), 0),
        resume(step).command if resumable else None,
        tuple(step.experts_seen),
        tuple((one_line(name, 100), share) for name, share in saved.thinnest) if saved else (),
    )


def _quantize(step: Step) -> Quantize:
    if step.task != "quantize":
        return Quantize()
    tally = step.quantizing
    written = tally.final_size or tally.written
    target = tally.target
    return Quantize(
        target, tally.read, written, written * 8 / tally.weights if tally.weights else None, tally.fallbacks
    )


def _forecast(step: Step, verdict: Verdict) -> Forecast:
    forecast = step.forecaster.result
    if step.memory.reading is None and step.memory.table:
        return Forecast(step.memory.pool_name, available=step.memory.table.available)
    if forecast.fits and verdict.cause in ("out_of_memory", "gpu_out_of_memory"):
        return Forecast(forecast.pool, False, None, forecast.available, gpu=forecast.gpu)
    if forecast.text and verdict.outcome not in LIVE_OUTCOMES:  # nothing runs out any more
        told = forecast.text.partition("; runs out")[0] if forecast.needed is not None else None
        return forecast._replace(text=told, seconds_left=None)
    return forecast
