"""Serving requests. A server has no end of its own: it becomes ready, and is stopped."""

from modeltop.core import events as e
from modeltop.core import facts as f
from modeltop.core.names import ServingState, TaskName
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
    is_asleep: bool = False

    def gives_way_to(self, name: TaskName) -> bool:
        return name == "generate" and not self.address  # a chat program may have a server inside, which speaks first

    def take_event(self, step: StepAccess, found: e.Found, now: float | None) -> None:
        match found.event:
            case e.Ready(address):
                step.become_ready(now)
                if address:
                    self.address = one_line(mask_secrets(address), 200)
            case e.ASLEEP | e.AWAKE:
                self.is_asleep = found.event == e.ASLEEP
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

    def take_fact(self, step: StepAccess, fact: f.Fact, now: float) -> None:
        if isinstance(fact, f.ServerAnswered):
            self.address, self.is_asleep = self.address or fact.address, fact.is_asleep
            if not step.was_ready:
                step.become_ready(now)

    def add_figures(self, shown: StepSnapshot, step: StepAccess, now: float | None) -> StepSnapshot:
        shown = super().add_figures(shown, step, now)
        return shown._replace(
            throughput=shown.throughput._replace(address=self.address, state=self._state(shown, step))
        )

    def _state(self, shown: StepSnapshot, step: StepAccess) -> ServingState | None:
        match shown.verdict.outcome:
            case "running":
                return "loading"
            case "failed":
                return "failed"
            case "ready" if self.is_asleep:
                return "sleeping"
            case "ready" if step.is_busy is not None:
                return "busy" if step.is_busy else "idle"
        return None

    def readiness(self) -> str:
        where = f" at {self.address}" if self.address else ""
        return f"Ready{where}, and asleep until its next request." if self.is_asleep else f"Ready{where}."

    def success(self, step: StepAccess, seconds: float | None) -> str:
        if not step.was_ready:
            return super().success(step, seconds)
        return f"It served until it was stopped{f', after {duration(seconds)}' if seconds else ''}."
