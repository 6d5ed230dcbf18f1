"""Makes sure that an imatrix can be carried on as if it had never stopped, and gives the command that does."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from modeltop.core.errors import UserError, reason
from modeltop.core.facts import ProcessStarted
from modeltop.core.secrets import MASK
from modeltop.core.snapshot import StepSnapshot
from modeltop.core.stamps import stamp_of
from modeltop.core.text import file_name, numbered_names
from modeltop.core.wrappers import Launch
from modeltop.engines import identify, kept_variables
from modeltop.gguf.binary import DamagedFile, open_regular
from modeltop.gguf.imatrix import read_imatrix
from modeltop.gguf.model import shards
from modeltop.preflight.inputs import checksum_of
from modeltop.probes import discover, process

_CLOCK_SLACK = 5.0


class Lifetime(NamedTuple):
    """When a job began, and the latest that it can have written anything, in seconds since 1970."""

    began: float
    ended: float
    was_seen_to_end: bool


def launch_for(step: StepSnapshot, lifetime: Lifetime, environment: Mapping[str, str]) -> Launch:
    """Raises UserError with the reason, which continues "cannot resume: "."""
    job, onward = step.process, step.imatrix.onward
    assert job and onward
    invocation, folder = identify(job.command, job.environment), job.folder or ""
    assert invocation.resumed
    if any(MASK in word for word in (*job.command, *job.environment.values())):
        raise UserError(
            f"its command has a secret, which was not stored: `modeltop report` gives it with {MASK} to fill in"
        )
    if not os.path.isdir(folder):
        raise UserError(f"its folder {folder} is gone" if folder else "the folder that it ran in is not known")
    _check_model(step, os.path.join(folder, invocation.model or step.model.path or ""), lifetime)
    if invocation.text:
        _check_text(step, invocation.text, folder, lifetime)
    elif not invocation.line.has("-p", "--prompt"):
        raise UserError("its text did not come from a file that was named with -f")
    for path in dict.fromkeys(filter(None, (onward.saved, step.imatrix.final_path))):
        _check_not_in_use(path, folder)
    _check_matrix(step, onward.saved, folder, lifetime)
    output = next(name for name in numbered_names(onward.saved, "resume") if _is_free(os.path.join(folder, name)))
    _, *arguments = invocation.resumed(job.command, onward._replace(output=output))
    unset = kept_variables(environment)  # the job's own count, and not those of the shell that resumes it
    variables = {name: value for name, value in environment.items() if name not in unset} | job.environment
    return Launch((_program(job), *arguments), variables, folder)


def _is_free(path: str) -> bool:
    """Under --save-frequency a job also writes copies, whose names start with its own."""
    folder, name = os.path.split(path)
    return not any(other == name or other.startswith(f"{name}.at_") for other in os.listdir(folder))


def _program(job: ProcessStarted) -> str:
    """Its script may have found it on a PATH of its own."""
    is_itself = job.program is not None and file_name(job.program) == file_name(job.command[0])
    return job.program if job.program and is_itself and os.path.exists(job.program) else job.command[0]


def _found(what: str, path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise UserError(f"the {what} {path} cannot be opened: {reason(error)}") from None


def _check_model(step: StepSnapshot, path: str, lifetime: Lifetime) -> None:
    files = [_found("model", shard) for shard in shards(path)]
    if step.model.stamp:
        has_changed = stamp_of(files) != step.model.stamp
    else:
        has_changed = any(file.st_mtime > lifetime.began for file in files)
    if has_changed:
        raise UserError(f"the model {path} has changed since the job read it")


def _check_text(step: StepSnapshot, name: str, folder: str, lifetime: Lifetime) -> None:
    path = os.path.join(folder, name)
    if name.startswith(("/dev/", "/proc/")) or (os.path.exists(path) and not os.path.isfile(path)):
        raise UserError(f"its text came through {name}, and cannot be read again")
    found = _found("text", path)
    if step.files.text_checksum:
        with open_regular(path) as file:
            has_changed = checksum_of(file) != step.files.text_checksum
    else:
        has_changed = found.st_mtime > lifetime.began
    if has_changed:
        raise UserError(f"the text {path} has changed since the job read it")


def _check_matrix(step: StepSnapshot, name: str, folder: str, lifetime: Lifetime) -> None:
    path = os.path.join(folder, name)
    found = _found("partial imatrix", path)
    try:
        with open_regular(path) as file:
            claimed = read_imatrix(file).claimed
    except DamagedFile as error:
        raise UserError(f"the partial imatrix {path} has changed: it {error}") from None
    if step.imatrix.stamp:
        is_the_same = stamp_of([found]) == step.imatrix.stamp
    else:
        is_the_same = claimed == step.imatrix.saved and found.st_mtime < lifetime.ended + _CLOCK_SLACK
    if not is_the_same:
        unseen = "" if lifetime.was_seen_to_end else ", or was saved once more after the recording had ended"
        raise UserError(f"the partial imatrix {path} has changed since the job wrote it{unseen}")


def _check_not_in_use(name: str, folder: str) -> None:
    """A job only opens its file for the moment of each save, so its command counts too."""
    path = os.path.realpath(os.path.join(folder, name))
    for other in discover.model_processes():
        its_folder = process.folder(other.pid) or ""
        if any(os.path.realpath(os.path.join(its_folder, one)) == path for one in identify(other.command).outputs):
            raise UserError(f"{path} is being written by process {other.pid}")
    if writer := next((pid for pid in process.all_pids() if process.writes_to(pid, path)), None):
        raise UserError(f"{path} is being written by process {writer}")
