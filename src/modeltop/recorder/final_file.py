"""Puts the file of a resumed job where the job first named it. No file is ever overwritten."""

import os

from modeltop.core.errors import reason
from modeltop.core.facts import OutputMoved
from modeltop.core.text import numbered_names
from modeltop.recorder.journal import Journal


def put_in_place(journal: Journal) -> OutputMoved | None:
    """None unless the run has resumed another, and has succeeded."""
    if (resumed := journal.analysis.resumed) is None:
        return None
    step = journal.builder().steps()[-1]
    if step.verdict.outcome != "succeeded" or not (step.files.output and step.files.output_size):
        return None
    whole, final = (os.path.join(step.files.folder or "", path) for path in (step.files.output, resumed.final_path))
    kept_as = None
    try:
        if os.path.lexists(final):
            kept_as = next(name for name in numbered_names(final, "partial") if not os.path.lexists(name))
            _move(final, kept_as)
        _move(whole, final)
    except OSError as error:
        return OutputMoved(resumed.final_path, problem=reason(error))
    folder = os.path.dirname(resumed.final_path)
    return OutputMoved(resumed.final_path, kept_as and os.path.join(folder, os.path.basename(kept_as)))


def _move(source: str, target: str) -> None:
    """Raises FileExistsError rather than replace a file. Not every disk has hard links, so the name is taken first."""
    os.close(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    try:
        os.replace(source, target)
    except OSError:
        os.unlink(target)
        raise
