"""`check`."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence

from modeltop.cli.shared.terminal import say
from modeltop.core.facts import Finding, MemoryRead
from modeltop.core.text import mask_secrets, one_line
from modeltop.core.units import size
from modeltop.core.wrappers import unwrap
from modeltop.engines import identify, kept_variables
from modeltop.fit.room import Room
from modeltop.preflight.inputs import Preflight
from modeltop.probes.gpus import GpuProbe, Gpus
from modeltop.probes.host import HostProbe


@contextlib.contextmanager
def quiet_stdout() -> Iterator[None]:
    """NVIDIA's stub library prints a banner there."""
    saved, null = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    try:
        yield
    finally:
        import ctypes

        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
        os.close(null)


def read_gpus(host_total: int, patience: float) -> Gpus:
    with quiet_stdout():
        probe = GpuProbe()
        probe.read({os.getpid()}, host_total, patience=0)
        return probe.settled(patience) or Gpus(problem="the GPU driver is not answering")


def preflight(command: Sequence[str]) -> Preflight:
    invocation, room = identify(unwrap(command), kept_variables(os.environ)), None
    if invocation.engine:
        probe = HostProbe()
        probe.follow("self")
        host = probe.read()
        gpus = read_gpus(host.total, patience=0.6)
        # Without the GPUs' figures, there is no telling what would fit.
        room = None if gpus.problem and "answering" in gpus.problem else Room.of(MemoryRead(host, None, gpus.cards))
    return Preflight(invocation, lambda path: path, room).run()


def check(command: tuple[str, ...], in_json: bool) -> int:
    checked = preflight(command)
    findings, need, room, invocation = checked.findings, checked.memory, checked.room, checked.invocation
    if shutil.which(program := unwrap(command)[0]) is None:
        findings.insert(0, Finding(f"{program} is not a command that can be run", "missing_file"))
    elif invocation.engine is None:
        findings.append(
            Finding(f"{invocation.line.program} is not a model program that modeltop knows, so little was checked")
        )
    failing = any(finding.cause for finding in findings)
    available = room.host + room.gpu if room else None
    if in_json:
        told = [
            {"level": "error" if f.cause else "warning", "cause": f.cause, "text": mask_secrets(f.text)}
            for f in findings
        ]
        memory = {
            "needed_bytes": need and need.total,
            "weights_bytes": need and need.weights,
            "available_bytes": available,
        }
        about = {"schema": 1, "ok": not failing, "engine": invocation.engine, "task": invocation.task}
        say(json.dumps(about | {"findings": told, "memory": memory}, indent=2))
        return int(failing)
    lines = [f"{'error' if one.cause else 'warning':<9}{one_line(mask_secrets(one.text), 2000)}" for one in findings]
    if model := checked.model:
        name = one_line(model.name or invocation.model or "")
        lines.append(f"{'model':<9}{name}, {size(model.size)}, {len(model.tensors)} tensors")
    if need:
        lines.append(
            f"{'memory':<9}about {size(need.total)} ({size(need.weights)} of weights), {size(available)} available"
        )
    say("\n".join([*lines, "It would fail." if failing else "Nothing found that would stop it."]))
    return int(failing)
