"""Serving requests. A server has no end of its own: it becomes ready, and is stopped."""

from modeltop.core import events as e
from modeltop.core.names import TaskName
from modeltop.core.snapshot import StepSnapshot
from modeltop.core.text import mask_secrets, one_line
from modeltop.core.units import duration
from modeltop.tasks.base import StepAccess, Task


class Serve(Task, tag="serve"):
    """`address` is where it listens."""

    name = "serve"
    panel = "tokens"
    activity = "a server"
    serves = True
    loads_repeatedly = True
    generates_text = True

    address: str | None = None

    def gives_way_to(self, name: TaskName) -> bool:
        return name == "generate" and not self.address  # a chat program may have a server inside, which speaks first

    def take_event(self, step: StepAccess, found: e.Found, now: float | None) -> None:
        match found.event:
            case e.Ready(address):
                step.become_ready(now)
                if address:
                    self.address = one_line(mask_secrets(address), 200)
            case e.Listening(address):
                self.address = one_line(mask_secrets(address), 200)
            case e.Speed() as speed if found.engine:
                self.speeds.add(speed)
                if step.ready:
                    step.survive(now)
            case e.Advanced():
                pass  # that is one request's progress, not the server's
            case _:
                super().take_event(step, found, now)

    def add_figures(self, shown: StepSnapshot, step: StepAccess, now: float | None) -> StepSnapshot:
        shown = super().add_figures(shown, step, now)
        return shown._replace(throughput=shown.throughput._replace(address=self.address))

    def readiness(self) -> str:
        return f"Ready at {self.address}." if self.address else super().readiness()

    def success(self, step: StepAccess, seconds: float | None) -> str:
        if not step.was_ready:
            return super().success(step, seconds)
        return f"It served until it was stopped{f', after {duration(seconds)}' if seconds else ''}."
