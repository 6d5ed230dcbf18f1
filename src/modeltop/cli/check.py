"""`modeltop check`."""

import json
import os
import shutil
from collections.abc import Sequence

import click

from modeltop.cli.shared.gpus import read_gpus
from modeltop.cli.shared.options import TAKES_A_COMMAND, json_option
from modeltop.cli.shared.terminal import say
from modeltop.core.facts import Finding, MemoryRead
from modeltop.core.text import mask_secrets, one_line
from modeltop.core.units import size
from modeltop.core.wrappers import Launch, see_through
from modeltop.engines import identify, kept_variables
from modeltop.fit.room import Room
from modeltop.preflight.inputs import Preflight
from modeltop.probes.host import HostProbe


@click.command("check", context_settings=TAKES_A_COMMAND)
@json_option
@click.argument("job", metavar="COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(job: tuple[str, ...], as_json: bool) -> int:
    """Look for what would make a job fail, without starting it.

    It reads only headers, and exits 1 if the job would fail.

    \b
    Example:
      modeltop check -- llama-quantize model.gguf out.gguf IQ2_XS
    """
    checked = preflight(job)
    if why := _why_it_cannot_start(see_through(job, os.environ)):
        checked.findings.insert(0, Finding(why, "missing_file"))
    elif checked.invocation.engine is None:
        name = checked.invocation.line.program
        checked.warn(f"{name} is not a model program that modeltop knows, so little was checked")
    would_fail = any(finding.cause for finding in checked.findings)
    say(_as_json(checked, would_fail) if as_json else _as_text(checked, would_fail))
    return int(would_fail)


def preflight(job: Sequence[str]) -> Preflight:
    """Checks a command against its files, and against this machine's memory as it is now."""
    launch = see_through(job, os.environ)
    invocation = identify(launch.command, kept_variables(launch.environment))
    room = _room() if invocation.engine else None
    return Preflight(invocation, lambda path: os.path.join(launch.folder, path), room).run()


def _why_it_cannot_start(launch: Launch) -> str | None:
    if launch.folder and not os.path.isdir(launch.folder):
        return f"the folder {launch.folder} does not exist"
    program = launch.command[0]
    search_path = os.pathsep.join(os.path.join(launch.folder, one) for one in os.get_exec_path(launch.environment))
    if shutil.which(os.path.join(launch.folder, program) if os.sep in program else program, path=search_path) is None:
        return f"{program} is not a command that can be run"
    return None


def _room() -> Room | None:
    """None without the GPUs' figures, since there is then no telling what would fit."""
    probe = HostProbe()
    probe.follow("self")
    host = probe.read()
    gpus = read_gpus(host.total, patience=0.6)
    return None if gpus is None else Room.of(MemoryRead(host, gpus=gpus.cards))


def _available(checked: Preflight) -> int | None:
    return checked.room.host + checked.room.gpu if checked.room else None


def _level(finding: Finding) -> str:
    return "error" if finding.cause else "warning"


def _as_json(checked: Preflight, would_fail: bool) -> str:
    need = checked.memory
    answer = {
        "schema": 1,
        "ok": not would_fail,
        "engine": checked.invocation.engine,
        "task": checked.invocation.task,
        "findings": [
            {"level": _level(one), "cause": one.cause, "text": mask_secrets(one.text)} for one in checked.findings
        ],
        "memory": {
            "needed_bytes": need.total if need else None,
            "weights_bytes": need.weights if need else None,
            "available_bytes": _available(checked),
        },
    }
    return json.dumps(answer, indent=2)


def _as_text(checked: Preflight, would_fail: bool) -> str:
    rows = [(_level(one), one_line(mask_secrets(one.text), 2000)) for one in checked.findings]
    if model := checked.model:
        name = one_line(model.name or checked.invocation.model or "")
        rows.append(("model", f"{name}, {size(model.size)}, {len(model.tensors)} tensors"))
    if need := checked.memory:
        needed = f"about {size(need.total)} ({size(need.weights)} of weights)"
        rows.append(("memory", f"{needed}, {size(_available(checked))} available"))
    lines = [f"{label:<9}{text}" for label, text in rows]
    return "\n".join([*lines, "It would fail." if would_fail else "Found nothing that would make it fail."])
