"""`modeltop run`."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import click
from msgspec.structs import replace

from modeltop.cli.shared import recording, terminal
from modeltop.cli.shared.options import TAKES_A_COMMAND, recording_options
from modeltop.core.wrappers import unwrap
from modeltop.engines import engine_named, identify


@click.command("run", context_settings=TAKES_A_COMMAND)
@recording_options
@click.argument("job", metavar="COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(job: tuple[str, ...], **given: Any) -> int:
    """Launch a job and watch it.

    The job runs apart from this terminal, so leaving, a dropped connection or a closed pane never stop it. The exit
    status is 0 only if it really succeeded, and 75 if you left while it still runs.

    \b
    Examples:
      modeltop run -- llama-imatrix -m model.gguf -f calibration.txt
      modeltop run --min-free 2G -- ./ds4 --cuda -m model.gguf -p Hello
      modeltop run --detach --name night -- bash quantize-all.sh
    """
    options, environment = recording.Options(**given), terminal.original_environment()
    if not options.keep_env:
        environment = _with_variables_added(job, environment)
    orders = replace(options.orders(), command=job, environment=environment, inherited=_inherited_descriptors())
    findings: list[str] = []
    if options.detach:  # nobody is going to be watching when the recorder finds them
        from modeltop.cli.check import preflight

        findings = [finding.text for finding in preflight(job).findings]
    return recording.start(replace(orders, stdin=os.dup(0) if terminal.is_piped_in() else None), options, findings)


def _with_variables_added(job: Sequence[str], environment: dict[str, str]) -> dict[str, str]:
    """The user's own variables, with those that make the job tell more."""
    invocation = identify(unwrap(job))
    named = [*environment, *(word.partition("=")[0] for word in job)]
    return {"PYTHONUNBUFFERED": "1"} | engine_named(invocation.engine).job_variables(invocation, named) | environment


def _inherited_descriptors() -> tuple[int, ...]:
    """The job may have been given some, as in `-f <(cat a b)`."""
    inherited = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                inherited.append(descriptor)
    return tuple(inherited)
