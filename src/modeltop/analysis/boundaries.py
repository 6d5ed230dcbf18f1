"""Tells where one job ends and the next begins, in output that holds several."""

from modeltop.analysis.exits import REQUESTS_TO_END, shell_status
from modeltop.analysis.step import Step
from modeltop.core import events as e
from modeltop.core.facts import ProcessStarted
from modeltop.core.text import file_name
from modeltop.engines import identify

_MAY_START_A_JOB = {e.Began, e.ModelOpened, e.WorkBegan, e.Chunk, e.TensorBegan, e.Mark, e.Failure}


def is_another_jobs_line(step: Step, found: e.Found) -> bool:
    """Whether this line belongs to a later job than `step`. A server's reloads do not."""
    event = found.event
    if type(event) not in _MAY_START_A_JOB or step.task.is_a_childs_line(found):
        return False
    if event == e.RESTARTED:  # what follows is no longer the noise of a stop
        was_stopped = step.is_stopping or any(death.signal in REQUESTS_TO_END for death in step.signs.deaths)
        return was_stopped and not step.alive
    if not step.is_job:
        return False
    if isinstance(event, e.Failure):
        return _is_a_later_refusal(step, event, found)
    if step.alive:
        return isinstance(event, e.Began) and _starts_again_while_alive(step, event)
    if isinstance(event, e.Began | e.ModelOpened):
        return _starts_again(step, event, found)
    is_late_output = step.process is not None and step.transcript.is_silent and not step.progress.announced
    return not is_late_output and _works_again(step, found)


def is_a_new_servers_line(step: Step, found: e.Found) -> bool:
    """Whether a server has started beside a live job that serves nothing, and spoke before its process was noticed."""
    if found.event != e.SERVING or not step.alive:
        return False
    named_task = step.invocation.task if step.invocation else None
    return named_task is not None and not step.task.serves and not step.task.generates_text


def is_a_repeated_result(step: Step, found: e.Found) -> bool:
    """Whether a result that comes after a job's exit is its script's summary, as by `grep Final *.log`."""
    if step.exit is None:
        return False
    event = found.event
    if not _is_a_result(found):  # a job that has given its result has met no NaN
        return isinstance(event, e.Failure) and event.cause == "non_finite" and step.signs.is_closed
    was_cut_short = bool(step.exit.code or step.exit.signal) and not step.progress.counted_out
    has_no_result = any(seen.cause == "non_finite" for seen in step.signs.failures)
    return step.signs.finished is not None or was_cut_short or has_no_result


def may_be_an_earlier_jobs_result(step: Step, before: Step, found: e.Found) -> bool:
    """A filter such as `grep` holds its output back, so after two jobs that said nothing a result may be either's."""
    ended_well = before.exit is not None and not shell_status(before.exit)
    is_owed = ended_well and before.task.only_prints_result and _has_said_nothing(before)
    shares_a_stream = before.transcript.streams == step.transcript.streams
    return is_owed and shares_a_stream and _is_a_result(found) and _has_said_nothing(step)


def _is_a_result(found: e.Found) -> bool:
    return found.event == e.FINISHED or (isinstance(found.event, e.Result) and found.event.same_top is None)


def _has_said_nothing(step: Step) -> bool:
    return not (step.was_heard or step.signs.finished or step.signs.failures)


def may_start_a_job(found: e.Found) -> bool:
    """Whether a line that no step is waiting for starts a job, rather than repeating a result as `grep` would."""
    match found.event:
        case e.Began() | e.ModelOpened() | e.WorkBegan() | e.Failure() | e.TensorBegan(number=1):
            return found.engine is not None
    return False


def _is_a_later_refusal(step: Step, failure: e.Failure, found: e.Found) -> bool:
    """A job whose arguments are refused prints nothing else."""
    refused = failure.cause in ("bad_arguments", "missing_file") and found.engine is not None
    return refused and step.signs.finished is not None and not step.transcript.quoting and not step.alive


def _starts_again_while_alive(step: Step, began: e.Began) -> bool:
    """The lines so far were then those of a job that was too brief to be seen."""
    if step.task.serves:
        return False
    # A job runs on after a lasting failure, so one that came once its process was known is its own.
    noticed = step.timing.noticed_at or 0
    has_ended_badly = any(not seen.lasting or (seen.seen_at or 0) <= noticed for seen in step.signs.failures)
    return has_ended_badly or (began.marker in step.transcript.openers and step.signs.finished is not None)


def _starts_again(step: Step, event: e.Began | e.ModelOpened, found: e.Found) -> bool:
    if found.engine != step.engine_name and not step.engine.is_library:
        return found.engine is not None and not step.engine.uses_libraries
    if isinstance(event, e.ModelOpened) and _may_reload(step):
        return False
    if step.process and step.transcript.is_silent and not step.signs.failures:
        return False  # its process has gone before its first lines were read
    has_worked = step.progress.begun and not _may_reload(step)
    if has_worked or step.was_ready:
        return True
    if isinstance(event, e.ModelOpened):
        return step.transcript.opened_model and (step.signs.show_trouble or step.exit is not None)
    return event.marker in step.transcript.openers or step.signs.show_trouble


def _works_again(step: Step, found: e.Found) -> bool:
    """A quiet build's first telling line may be one of its work."""
    match found.event:
        case e.WorkBegan():
            may_announce_again = step.task.converses or _may_reload(step) or step.transcript.quoting
            return step.progress.announced and not may_announce_again
        case e.Chunk(number=1):
            return step.task.has_scores()
        case e.TensorBegan(number=1):
            return bool(step.progress.done) and not step.transcript.quoting
        case e.LOADED:
            return step.signs.finished is not None and not step.task.converses and found.task is not None
    return False


def _may_reload(step: Step) -> bool:
    return step.task.serves or (step.task.loads_repeatedly and step.signs.finished is None)


def is_another_jobs_process(step: Step, process: ProcessStarted) -> bool:
    """Whether a new process is not the author of `step`, whose lines may have come just before it was noticed."""
    if step.process:
        return True
    if not step.is_job:
        return False
    if step.signs.finished and not step.was_heard:  # its script has only printed an old result
        return True
    invocation = identify(process.command, process.environment)
    is_older = (step.timing.began_at or 0) < process.began
    other_task = step.task.name and invocation.task and step.task.name != invocation.task
    other_model = step.model.path and invocation.model and file_name(step.model.path) != file_name(invocation.model)
    return bool(is_older or other_task or (other_model and not step.task.serves))
