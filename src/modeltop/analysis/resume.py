"""The command that carries an interrupted imatrix on from its last save."""

import re
import shlex
from typing import NamedTuple

from modeltop.analysis.run import inherited_chunks
from modeltop.analysis.step import Step
from modeltop.core.text import MASK

_REPLACED_FLAGS = {"-o", "--output", "--output-file", "--in-file", "--chunk", "--from-chunk", "--chunks"}


class Resume(NamedTuple):
    command: str | None
    advice: tuple[str, ...]


def saved_chunks(step: Step) -> float | None:
    """The chunks of this run's text that its file holds in full."""
    if step.saved is None or (step.output and step.output.problem):
        return None
    return max(step.saved.complete - inherited_chunks(step), 0)


def resume(step: Step) -> Resume:
    held, invocation, process = saved_chunks(step), step.invocation, step.process
    if not held or held < 1 or not (step.saved and invocation and process) or step.engine != "llama.cpp":
        return Resume(None, ())
    if step.inputs and step.inputs.inherited_chunks is None:
        return Resume(None, ("Its --in-file could not be read, so the chunk to resume from is not known.",))
    whole = int(held)
    left = None if step.total is None else step.total - whole
    if left is not None and left <= (0 if invocation.chunk_limit else 1):
        return Resume(None, (f"{step.saved.path} holds {whole} of {step.total} chunks: too few are left to resume.",))

    old = step.saved.path
    words = [*_without_replaced(process.command), "--in-file", old, "--chunk", str(invocation.first_chunk + whole)]
    if invocation.chunk_limit:
        words += ["--chunks", str(invocation.chunk_limit - whole)]
    words += ["-o", _next_name(old)]
    variables = [f"{name}={shlex.quote(value)}" for name, value in process.environment.items()]
    command = " ".join([*variables, shlex.join(words)])
    if process.folder:
        command = f"cd {shlex.quote(process.folder)} && {command}"

    advice = [f"The imatrix holds {whole} of this run's chunks in full. Resume with: {command}"]
    context = invocation.context or 512
    pass_tokens = context * step.per_pass
    if held != whole or (pass_tokens > invocation.micro_batch and step.per_pass > 1 and whole % step.per_pass):
        advice.append("The resume is approximate: the save came in mid-pass, so some sums will be 1 to 3% off.")
    if MASK in command:
        advice.append(f"Type the value shown as {MASK} again: it was not stored.")
    return Resume(command, tuple(advice))


def _without_replaced(command: tuple[str, ...]) -> list[str]:
    kept, words = [], iter(command)
    for word in words:
        if word in _REPLACED_FLAGS:
            next(words, None)
        elif word.partition("=")[0] not in _REPLACED_FLAGS:
            kept.append(word)
    return kept


def _next_name(path: str) -> str:
    parts = re.fullmatch(r"(?s)(.*?)(?:\.resume(\d{1,6}))?(\.gguf|\.dat|)", path)
    assert parts
    return f"{parts[1]}.resume{int(parts[2] or 0) + 1}{parts[3]}"
