"""Says how one step ended, from the log, the exit status and the measurements."""

from typing import NamedTuple

from modeltop.analysis import kills
from modeltop.analysis.advice import CAUSES
from modeltop.analysis.loading import HEADER_SHARE
from modeltop.analysis.resume import resume
from modeltop.analysis.step import Seen, Step
from modeltop.core.events import Death
from modeltop.core.facts import Ended, StopAsked
from modeltop.core.snapshot import Evidence, Verdict
from modeltop.core.text import one_line
from modeltop.core.units import count_of, duration, exact_size, signal_name, size

_VAGUE_CAUSES = ("crash", "error")
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGILL", "SIGBUS", "SIGFPE", "SIGTRAP", "SIGSYS")
_REQUESTS_TO_END = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


class Setting(NamedTuple):
    """What the run around a step adds. `ended` is only given to its last step, and None for a bare log."""

    recorded: bool = False
    running: bool = False
    seconds: float | None = None
    stop: StopAsked | None = None
    ended: Ended | None = None
    wrapper_code: int | None = None
    timed_out: bool = False
    log_seen: bool = True  # all of it: a script may filter what its job prints


class Exit(NamedTuple):
    """How the model process ended. `own` is whether the kernel said so, rather than a line of text."""

    code: int | None = None
    signal: str | None = None
    died: bool = False
    own: bool = False
    evidence: tuple[Evidence, ...] = ()


def judge(step: Step, setting: Setting) -> Verdict:
    if setting.running:
        if step.ready or (step.was_ready and step.alive and (step.failures or step.deaths)):
            return Verdict("ready", f"Ready{f' at {step.address}' if step.address else ''}.")
        return Verdict("running", f"Running: {step.phase}{_how_far(step)}.")
    exit_ = _exit_of(step, setting)
    verdict = _ending(step, setting, exit_)
    advice = list(verdict.advice)
    if verdict.cause:
        advice += CAUSES[verdict.cause](step)
    if verdict.outcome != "succeeded" and verdict.cause not in ("non_finite", "output_failed"):
        advice = [*resume(step).advice, *advice]
    evidence = [*verdict.evidence, *exit_.evidence, *_misleading_status(step, setting, exit_, verdict)]
    return verdict._replace(
        evidence=tuple(dict.fromkeys(evidence)), advice=tuple(dict.fromkeys(advice)), signal=exit_.signal
    )


def _exit_of(step: Step, setting: Setting) -> Exit:
    told = step.exit
    if told and told.signal:
        return Exit(None, told.signal, True, True, (Evidence(f"the model process was ended by {told.signal}"),))
    if told and told.code is not None:
        said = (Evidence(f"the model process exited with status {told.code}"),) if told.code else ()
        return Exit(told.code, None, False, True, said)
    for death, line in step.deaths:
        if _is_the_jobs(death, step, setting):
            return Exit(None, death.signal, True, False, (line,))
    ended, code = setting.ended, None
    if ended and ended.signal and not step.finished:
        return Exit(None, ended.signal, True, False, (Evidence(f"the command was ended by {ended.signal}"),))
    if ended and ended.code and not step.finished:
        code, said = ended.code, (Evidence(f"the command exited with status {ended.code}"),)
    elif step.status and step.status[0] and not step.finished:
        code, said = step.status[0], (step.status[1],)
    if code is None:
        speaks_for_it = ended and ended.code == 0 and (not step.is_job or (ended.direct and not step.process))
        return Exit(0 if speaks_for_it else None)
    if 128 < code <= 128 + 31:  # how a shell passes on a death by signal
        return Exit(code, signal_name(code - 128), True, False, said)
    return Exit(code, evidence=said)


def _is_the_jobs(death: Death, step: Step, setting: Setting) -> bool:
    """Scripts also end their own helpers, and their shell reports that in the same words."""
    if death.pid and step.process:
        return death.pid in (step.process.pid, *step.process.wrappers)
    if step.finished:
        return death.signal in _CRASHES
    if not step.is_job:
        return death.signal not in _REQUESTS_TO_END and bool(death.pid or not setting.recorded)
    return True


def _ending(step: Step, setting: Setting, exit_: Exit) -> Verdict:
    when, stop = _when(step, setting), setting.stop
    if stop and stop.by == "guard" and not (step.finished and exit_.code == 0):
        left = Evidence(f"{size(stop.available)} of {step.memory.pool_name} was left when the guard acted")
        summary = f"Stopped by the guard {when}, before {step.memory.pool_name} ran out."
        return _failed("out_of_memory", summary, left, *kills.forecast_evidence(step))._replace(stopped_by="guard")

    failure = _first_failure(step, exit_, stop is not None)
    if failure and failure.failure.cause not in _VAGUE_CAUSES:
        return _from_log(step, failure, when)
    if stop and not (failure and not step.was_ready and not exit_.died):
        # An imatrix prints its estimate before its last save, and a chat its speed after every reply.
        done = step.finished and (exit_.code == 0 or step.task not in ("generate", "imatrix"))
        if step.was_ready or (done and not (step.output and step.output.problem)):
            return _success(step, setting, "certain")._replace(stopped_by="user")
        return Verdict("interrupted", f"You stopped it {when}.", None, "certain", stopped_by="user")
    if setting.timed_out or exit_.code == 124:
        advice = ("Give `timeout` a longer limit.",)
        return _failed("timeout", f"Its time limit ran out {when}.")._replace(advice=advice)
    if exit_.died and not (failure and exit_.signal in (*_CRASHES, *_REQUESTS_TO_END)):
        return _from_signal(step, setting, exit_, when)
    if failure:
        verdict = _from_log(step, failure, when)
        return verdict._replace(cause="crash") if exit_.signal in _CRASHES else verdict
    if (predicted := _predicted_failure(step, setting, exit_)) is not None:
        return predicted
    if exit_.code and not (step.was_ready and step.shut_down):
        if last := step.notes.get("last_error"):
            return _failed("error", f"It exited with status {exit_.code} {when}.", last)
        return _failed(
            "error", f"It exited with status {exit_.code} {when}, and its log names no error that modeltop knows."
        )
    return _without_complaint(step, setting, exit_, when)


def _first_failure(step: Step, exit_: Exit, stopped: bool) -> Seen | None:
    """The first error that names a cause, else the first error."""
    failures = step.failures
    if exit_.code == 0 and step.engine not in ("llama.cpp", "ds4"):
        return None  # other programs catch their errors, and their status can be trusted
    if step.was_ready and (stopped or step.shut_down or exit_.code == 0):
        return None
    if exit_.code == 0 or stopped:
        failures = [seen for seen in failures if not seen.doubtful]
    if step.finished:
        failures = [seen for seen in failures if seen.failure.lasting or seen.failure.cause == "crash" or exit_.code]
    named = next((seen for seen in failures if seen.failure.cause not in _VAGUE_CAUSES), None)
    crashed = next((seen for seen in failures if seen.failure.cause == "crash"), None)
    return named or (failures[0] if failures and failures[0].failure.advice else crashed) or next(iter(failures), None)


def _failed(cause: str, summary: str, *evidence: Evidence, certainty: str = "certain") -> Verdict:
    return Verdict("failed", summary, cause, certainty, evidence)


def _from_log(step: Step, first: Seen, when: str) -> Verdict:
    alike = [seen for seen in step.failures if seen.failure.cause == first.failure.cause]
    lines = [first.line, *(seen.line for seen in alike if seen.failure.what != first.failure.what)][:2]
    if first.failure.cause == "error" and "last_error" in step.notes:  # a traceback's last line is the telling one
        lines[1:] = [step.notes["last_error"]]
    advice = [seen.failure.advice for seen in alike if seen.failure.advice]
    lead = "It ran to the end, but" if step.finished else "It failed:" if step.curve.first_nan else f"It failed {when}:"
    certainty = "likely" if first.doubtful else "certain"
    verdict = _failed(first.failure.cause, f"{lead} {first.failure.what}.", *lines, certainty=certainty)
    return verdict._replace(advice=tuple(advice[:2]))


def _from_signal(step: Step, setting: Setting, exit_: Exit, when: str) -> Verdict:
    signal = exit_.signal
    if signal in _CRASHES:
        return _failed("crash", f"It crashed with {signal} {'after its work was done' if step.finished else when}.")
    if signal == "SIGXFSZ":
        return _failed("output_failed", f"Its output passed the limit on file size (`ulimit -f`) {when}.")
    if signal == "SIGPIPE":
        return _failed("error", f"Whatever read its output went away {when}, which ended it with SIGPIPE.")
    if shortage := kills.memory_shortage(step, signal):
        summary = f"Killed by {signal} {when}: {shortage.reason}."
        return _failed("out_of_memory", summary, *shortage.evidence, certainty=shortage.certainty)
    by_its_script = setting.wrapper_code == 0 and step.process is not None and bool(step.process.wrappers)
    if step.was_ready and (signal in _REQUESTS_TO_END or by_its_script):
        return _success(step, setting, "certain" if step.shut_down or by_its_script else "likely")
    if signal in _REQUESTS_TO_END:
        return Verdict("interrupted", f"Interrupted by {signal} {when}.", None, "certain")
    summary = f"Killed by {signal or 'a signal'} {when}, and nothing shows who sent it."
    return _failed("killed", summary, *kills.plenty_evidence(step))


def _predicted_failure(step: Step, setting: Setting, exit_: Exit) -> Verdict | None:
    """A job that fails at once can lose its whole log. What `check` saw at its start is then the evidence."""
    finding = next((one for one in step.inputs.findings if one.cause), None) if step.inputs else None
    silent_at_zero = exit_.code == 0 and _should_have_scored(step) and not step.mixed
    if finding and finding.cause and not step.working and (exit_.code or silent_at_zero):
        summary = f"It ended before any work, probably because {finding.text}."
        return _failed(finding.cause, summary, Evidence(finding.text), certainty="likely")
    return None


def _should_have_scored(step: Step) -> bool:
    return step.task in ("perplexity", "kld") and step.invocation is not None and step.invocation.scores_chunks


def _without_complaint(step: Step, setting: Setting, exit_: Exit, when: str) -> Verdict:
    """No error, no signal and no bad status."""
    counted_out = bool(step.total and step.done == step.total and step.task in ("imatrix", "perplexity", "kld"))
    output_whole = step.output is not None and step.output.problem is None and step.task != "imatrix"
    if setting.recorded and setting.ended and setting.ended.how != "finished":
        return _cut_off(step, setting, when)
    done = exit_.code == 0 or step.finished or (setting.recorded and (counted_out or output_whole))
    if done and step.output and step.output.problem:
        problem = f"{one_line(step.output.path)} {step.output.problem}"
        return _failed("output_failed", f"It ran to the end, but {problem}.", Evidence(problem))
    if exit_.code == 0 and setting.log_seen and _should_have_scored(step) and not step.working:
        return Verdict("unknown", "It exited with status 0 before scoring a chunk, and its log does not say why.")
    if done or (step.was_ready and step.shut_down):
        # llama-perplexity exits 0 after NaN too, so without its stream that status is not proof.
        proven = step.finished or not step.is_job or (exit_.own and (counted_out or not _should_have_scored(step)))
        return _success(step, setting, "certain" if proven else "likely")
    if not setting.recorded and step.ready:
        return Verdict("ready", f"Ready{f' at {step.address}' if step.address else ''}.", None, "certain")
    if not setting.recorded:
        if not step.is_job:
            return Verdict("incomplete", "Nothing in this log is from a model program that modeltop knows.")
        return Verdict("incomplete", f"The log stops {when}, and does not say why.")
    if (shortage := kills.memory_shortage(step, None)) is not None:
        summary = f"It vanished {when}: {shortage.reason}."
        return _failed("out_of_memory", summary, *shortage.evidence, certainty=shortage.certainty)
    if step.was_ready and setting.wrapper_code == 0:
        return _success(step, setting, "likely")
    return Verdict(
        "unknown", f"It ended {when}, and nothing says how." if step.is_job else "It ended, and nothing says how."
    )


def _cut_off(step: Step, setting: Setting, when: str) -> Verdict:
    assert setting.ended
    if step.finished:
        return _success(step, setting, "likely")
    if setting.ended.how == "machine_down":
        evidence = (*kills.last_memory(step), *kills.forecast_evidence(step))
        if kills.was_short(step):
            summary = f"The machine went down {when}, probably out of memory."
            return _failed("out_of_memory", summary, *evidence, certainty="likely")
        return Verdict("interrupted", f"The machine went down {when}.", None, "certain", evidence)
    if setting.ended.how == "detached":
        return Verdict("ready" if step.ready else "incomplete", f"The recording was ended {when}; the job ran on.")
    return Verdict("incomplete", f"The record stops {when}: its recorder is gone.", evidence=kills.last_memory(step))


def _success(step: Step, setting: Setting, certainty: str) -> Verdict:
    result, tally = step.result, step.quantizing
    took = f" in {duration(setting.seconds)}" if setting.seconds else ""
    last = step.curve.points[-1] if step.curve.points else None
    if step.was_ready:
        said = f"It served until it was stopped{took.replace(' in ', ', after ')}."
    elif result.kld is not None:
        said = f"Finished{took}: mean KLD {result.kld:.6f}."
    elif result.ppl is not None:
        error = f" ± {result.error:g}" if result.error is not None else ""
        said = f"Finished{_chunks(step)}{took}: PPL {result.ppl:.4f}{error}."
    elif last and last.running:
        said = f"Finished{_chunks(step)}{took}: the last PPL printed was {last.running:.4f}."
    elif tally.weights:
        written = tally.final_size or tally.written
        said = f"Finished{took}: {size(written)}, {written * 8 / tally.weights:.2f} bits per weight."
    elif step.generation_rate and step.task in ("generate", "bench"):
        said = f"Finished{took}: it generated {step.generation_rate:g} tokens a second."
    else:
        said = f"Finished{took}."
    return Verdict("succeeded", said, None, certainty, (step.finished,) if step.finished else ())


def _chunks(step: Step) -> str:
    return f" {count_of(step.done, 'chunk')}" if step.done and step.unit == "chunks" else ""


def _how_far(step: Step) -> str:
    if step.working and step.done is not None and step.unit:
        return f", at {step.done}{f' of {step.total}' if step.total else ''} {step.unit}"
    return ""


def _when(step: Step, setting: Setting) -> str:
    """Such as "while loading, after 394 s and 92.51 GiB"."""
    after = [duration(setting.seconds)] if setting.seconds else []
    phase = step.phase
    if phase == "loading" and step.loading.finished:
        doing = "after the load"
    elif phase == "loading":
        doing = "while loading"
        load = step.loading.position(step.model.size)
        if load.done and (load.fraction is None or load.fraction >= HEADER_SHARE):
            after.append(exact_size(load.done))
    elif phase == "starting":
        if not step.is_job and after:
            return f"after {after[0]}"
        doing = "at the start"
    else:
        doing = _how_far(step).removeprefix(", ") or f"while {phase}"
    return f"{doing}, after {' and '.join(after)}" if after and doing != "after the load" else doing


def _misleading_status(step: Step, setting: Setting, exit_: Exit, verdict: Verdict) -> list[Evidence]:
    if verdict.outcome != "failed":
        return []
    if exit_.died and step.status and step.status[0] == 0:
        said = "rc=0" if "rc=0" in step.status[1].text else "status 0"
        text = f"{said} is the wrapper's mistake: it probably read $? after another command, or from the end of a pipe"
        return [Evidence(text, step.status[1].offset)]
    if exit_.code == 0:
        return [Evidence("it exited with status 0 all the same")]
    if setting.wrapper_code == 0:
        return [Evidence("the command around it exited with status 0, which hides the failure")]
    return []
