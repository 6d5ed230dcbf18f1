"""`modeltop resume`."""

import contextlib
import os
from typing import Any, NamedTuple

import click
from msgspec.structs import replace

from modeltop.cli.shared import opening, recording, terminal
from modeltop.cli.shared.options import complete_run, recording_options
from modeltop.core.errors import UserError
from modeltop.core.facts import Resumed
from modeltop.core.snapshot import Snapshot, StepSnapshot
from modeltop.preflight.resuming import Lifetime, launch_for
from modeltop.store import home, listing, lookup, record
from modeltop.store.lookup import Target


class _Job(NamedTuple):
    """An imatrix, and the run that it is in."""

    run: Snapshot
    step: StepSnapshot


@click.command("resume")
@click.argument("run", default="last", shell_complete=complete_run)
@recording_options
def command(run: str, **given: Any) -> int:
    """Go on with an imatrix that was stopped or killed.

    It starts from the last save. Once it succeeds, the whole imatrix stands where the job first named it, and the
    partial one is kept beside it. No file is overwritten. The exit status is as for `run`.

    \b
    Examples:
      modeltop resume last
      modeltop resume night --detach
    """
    return resume(lookup.find(run), recording.Options(**given))


def resume(target: Target, options: recording.Options) -> int:
    """Starts a run that carries this one on, and follows it. Returns the exit status."""
    try:
        run, step = _furthest_save(_newest_try(target))
        assert run.run and step.imatrix.final_path
        launch = launch_for(step, _lifetime(run, step), terminal.original_environment())
    except UserError as error:
        raise UserError(f"cannot resume {os.path.basename(target.path)}: {error}") from None
    chunks = step.imatrix.whole_chunks
    scores = tuple((point.chunk, point.running) for point in step.ppl.points if point.chunk <= chunks and point.running)
    resumed = Resumed(run.run.id, chunks, step.imatrix.final_path, scores, step.ppl.text_id, step.imatrix.is_mid_batch)
    if run.step_count > 1 or run.run.script:
        terminal.note("only the imatrix goes on, and not the rest of its script")
    orders = options.orders()
    orders = replace(
        orders, command=launch.command, environment=launch.environment, folder=launch.folder, enters_folder=True,
        resumed=resumed, name=orders.name or run.run.name,
    )  # fmt: skip
    return recording.start(orders, options)


def _newest_try(target: Target) -> Target:
    """A run that has been resumed before is taken up where the last of those tries left off."""
    family, newest = {os.path.basename(target.path)}, target
    for summary in reversed(listing.summaries()):
        if summary["resumes"] in family:
            family.add(summary["id"])
            newest = Target(os.path.join(home.runs_folder(), summary["id"]))
            if summary["live"] or summary["outcome"] == "succeeded":
                state = "is going on with it" if summary["live"] else "has finished it"
                raise UserError(f"there is nothing to resume: run {summary['id']} {state}")
    return newest


def _furthest_save(target: Target) -> _Job:
    """A try that left no whole save of its own stands for the run that it went on from."""
    if not record.is_ours(target.path, record.read_run(target.path)[0]):
        raise UserError("it was recorded on another machine or in another container: resume it there")
    with contextlib.closing(opening.read(target, revive=True)) as source:
        run, steps = source.snapshot(), source.steps() if target.step is None else [source.snapshot().step]
    assert run.run
    imatrices = [step for step in steps if step.traits.can_stop_after_save]
    if resumable := [step for step in imatrices if step.imatrix.onward]:
        return _Job(run, resumable[-1])
    earlier = os.path.join(home.runs_folder(), run.run.resumes or "")
    if run.run.resumes and imatrices and imatrices[-1].verdict.resume and os.path.isdir(earlier):
        return _furthest_save(Target(earlier))
    raise UserError(_why_not(imatrices[-1]) if imatrices else "there is nothing to resume: it ran no llama-imatrix")


def _why_not(step: StepSnapshot) -> str:
    verdict, saves = step.verdict, step.imatrix
    if verdict.outcome == "running":
        return "it is still running, and its imatrix is being written"
    if verdict.outcome == "succeeded":
        return "there is nothing to resume: its imatrix is complete"
    if saves.why_not_resumable:
        return f"there is nothing to resume. {saves.why_not_resumable}"
    if verdict.cause in ("non_finite", "output_failed"):
        return f"it would only fail again. {verdict.summary}"
    return "there is nothing to resume: it left no whole save"


def _lifetime(run: Snapshot, step: StepSnapshot) -> Lifetime:
    assert run.run and step.process
    began = run.run.started + step.process.began
    return Lifetime(began, began + (step.seconds or 0), was_seen_to_end=run.run.ending == "finished")
