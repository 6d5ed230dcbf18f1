"""The header, the banner for an alert or the verdict, and the key help."""

from collections.abc import Sequence

from modeltop.core.names import LIVE_OUTCOMES
from modeltop.core.snapshot import Snapshot, Verdict
from modeltop.core.text import file_name, one_line
from modeltop.core.units import clock
from modeltop.widgets.drawing.pen import Line, Pen, Span, Stack, width_of

_OUTCOMES = {
    "running": ("●", "run"),
    "ready": ("●", "good"),
    "succeeded": ("✔", "good"),
    "failed": ("✘", "bad"),
    "interrupted": ("■", "warn"),
}
_STOPPING = {None: None, "now": "stopping", "after_save": "stopping after the next save"}
_GRAVE_ALERTS = ("will_not_fit", "non_finite", "save_failed", "low_memory")


def outcome_badge(outcome: str, word: str | None = None) -> Span:
    glyph, role = _OUTCOMES.get(outcome, ("?", "warn"))
    return f"{glyph} {word or outcome}", f"{role}!"


def header(pen: Pen, snapshot: Snapshot, title: str, width: int) -> Line:
    step, run = snapshot.step, snapshot.run
    outcome = step.verdict.outcome
    state = outcome_badge(outcome, _STOPPING.get(snapshot.stopping) or (step.phase if outcome == "running" else None))
    time: Span | None = (f"  {clock(step.seconds)}", "figure!") if step.seconds is not None else None
    left_over = step.progress.eta if step.load.eta is None else step.load.eta
    eta: Line = [(" · ETA ", "dim"), (clock(left_over), "figure!")] if left_over is not None else []
    right = pen.choose(width - 24, [state, time, *eta, (" ", "text")], [state, time, (" ", "text")])
    model = step.model.name or (step.model.path and file_name(step.model.path))
    names = [
        (run.label if run else None, "warn!"),
        (step.program or " ".join(filter(None, (step.engine, step.task))) or (run.name if run else ""), "figure!"),
        (model, "text"),
        (f"step {snapshot.step_number} of {snapshot.step_count}" if run and snapshot.step_count > 1 else None, "text"),
        (f"pid {step.pid}" if step.pid and not (run and run.label) else title, "dim"),
    ]
    left: Line = [(" modeltop ", "run#")] if width >= 60 else []
    for text, role in names:
        joint = (" · " if len(left) > (width >= 60) else " ", "faint")
        part = pen.line(joint, (one_line(text or "", 80), role))
        if text and (width_of(left + part + right) < width or len(left) < 2):
            left += part
    return pen.spread(left, right, width)


def _verdict_banner(pen: Pen, verdict: Verdict, width: int, most: int) -> list[Line]:
    text, role = outcome_badge(verdict.outcome)
    if verdict.cause:
        text += f": {'probably ' * (verdict.certainty == 'likely')}{verdict.cause.replace('_', ' ')}"
    if most < 3:
        return [pen.fit([(f" {text} ", role.replace("!", "#")), (f" {verdict.summary}", "text")], width)]
    stack = Stack()
    stack.add(0, *pen.wrap(verdict.summary, "figure!", width - 4, min(most - 2, 4)))
    evidence = [one.text for one in verdict.evidence] if verdict.outcome != "succeeded" else []
    for marker, tone, entries, first_rank in (("• ", "dim", evidence, 2), ("→ ", "text", verdict.advice, 1)):
        for number, entry in enumerate(entries):
            lines = pen.wrap(one_line(entry, 4000), tone, width - 7, 1 if tone == "dim" or most < 9 else 3)
            lead = pen.plain(marker)
            stack.add(
                first_rank + 2 * number,
                *([(" " * len(lead) if n else lead, role), *line] for n, line in enumerate(lines)),
            )
    rows = stack.within(most - 2)
    return pen.box([(text, role)], rows, width, len(rows) + 2, role.rstrip("!"))


def banner(pen: Pen, snapshot: Snapshot, width: int, most: int, can_arm: bool = False) -> list[Line]:
    step = snapshot.step
    if step.verdict.outcome not in LIVE_OUTCOMES:
        return _verdict_banner(pen, step.verdict, width, most)
    standing = [alert for alert in reversed(step.alerts) if alert.active]
    latest = {"will_not_fit": step.forecast.refusal} if step.forecast.fits is False else {}
    notices = [
        (latest.get(alert.kind, alert.text), "bad" if alert.kind in _GRAVE_ALERTS else "warn") for alert in standing
    ]
    notices += [(text, "warn") for text in snapshot.gaps[-1:]]
    if not (latest or step.ppl.length or step.progress.done or step.phase == "serving"):
        notices += [(text, "warn") for text in step.warnings]
    if not notices:
        return []
    role = "bad" if any(tone == "bad" for _, tone in notices) else "warn"
    notices.sort(key=lambda notice: notice[1] != "bad")
    if most < 3:
        return [pen.fit([(" ! ", f"{role}#"), (f" {notices[0][0]}", f"{role}!")], width)]
    rows = [line for text, tone in notices for line in pen.wrap(text[:1].upper() + text[1:], f"{tone}!", width - 4, 3)]
    if can_arm:
        offer = pen.line(("g", "accent!"), (" arms the guard, which stops the job before memory runs out", "text"))
        rows = [*rows[: max(most - 3, 1)], offer]
    return pen.box([("▲ alert" if standing else "▲ warning", f"{role}!")], rows, width, min(len(rows) + 2, most), role)


def keys(pen: Pen, entries: Sequence[tuple[str, str]], width: int, lead: Sequence[Span] = ()) -> Line:
    """The last entry is always shown, and as many of the others as fit."""
    items = [pen.line((f" {key}", "accent!"), (f" {meaning} ", "dim")) for key, meaning in entries]
    line = pen.line(*lead)
    for item in items[:-1]:
        if width_of(line + item + items[-1]) <= width:
            line += item
    return pen.fit(line + items[-1], width)
