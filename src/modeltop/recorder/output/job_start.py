"""Finds where a job's own part begins, in a log that may hold earlier jobs too."""

import os
import time

from modeltop.analysis.run import Analysis
from modeltop.analysis.step import Step
from modeltop.core.units import MIB
from modeltop.logs.decoding import BLOCK
from modeltop.probes import process

_LONGEST_SEARCH = 64 * MIB


def start_of_job(descriptor: int, birth: float, appends: bool) -> int:
    """The job's part is the file's last, unless that is over or older than the process. It is then yet to come."""
    file = os.fstat(descriptor)
    if file.st_mtime < time.time() - process.age(birth) - 0.05:
        return file.st_size
    start = max(file.st_size - _LONGEST_SEARCH, 0)
    analysis = Analysis()
    analysis.skip_to(start)
    while (position := analysis.position) < file.st_size and (data := os.pread(descriptor, BLOCK, position)):
        analysis.read(data)
    last = analysis.steps[-1]
    if appends and is_over(last):
        return analysis.position
    if last.number > 1:
        return last.transcript.start
    return start if appends else 0


def is_over(step: Step) -> bool:
    """Whether its lines show that it has ended, so that they are not those of a job that is running."""
    signs = step.signs
    has_ended = signs.finished or signs.deaths or signs.shut_down or any(not seen.lasting for seen in signs.failures)
    return bool(has_ended) and not step.ready and not step.task.converses
