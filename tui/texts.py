"""What the text pages say: the help, and a step's whole verdict."""

from modeltop.core.snapshot import StepSnapshot
from modeltop.core.units import clock
from modeltop.tui.keys import APP_KEYS, help_of
from modeltop.tui.run_keys import RUN_KEYS
from modeltop.tui.text_page import Section

HELP: tuple[Section, ...] = (
    ("Keys", help_of((*RUN_KEYS, *APP_KEYS))),
    ("Where the numbers come from", (
        ("this run", "The resident memory of the job's whole process tree, mapped weights included, which are then not "
                     "counted as cache. On a GB10, NVML's figure for its processes is added."),
        ("headroom", "The kernel's MemAvailable, or what is left under a cgroup's limit. Mapped weights count as "
                     "available, since they can be dropped."),
        ("GPU", "NVML, AMD's sysfs or Apple's ioreg. `modeltop doctor` says what can be measured here."),
        ("forecast ▒", "The memory that each loaded byte has cost so far, times the bytes still to load. The context "
                       "buffers come after the load, and are not in it."),
        ("load", "The log's own counter where it has one, else the model's mapped pages or the bytes read, against "
                 "the size of all shards."),
        ("PPL", "The curve is the running value that llama.cpp prints. The dots are each chunk's own PPL, worked out "
                "from it, on a log scale. ▲ and ▼ are more than 2.5 deviations from the rest."),
        ("ETA", "The measured pace of the last two dozen moves."),
        ("saved", "The chunks that the imatrix file holds in full, read from the file. Its own count overstates."),
        ("≈  ?", "An estimate, and a figure that is not known."),
    )),
)  # fmt: skip


def whole_verdict(step: StepSnapshot) -> list[Section]:
    """The verdict, with all its evidence and advice, and every warning and alert."""
    verdict = step.verdict
    sections: list[Section] = [
        (verdict.outcome.capitalize(), [("", verdict.summary)]),
        ("Evidence", [("•", one.text) for one in verdict.evidence]),
        ("Gaps", [("•", gap) for gap in verdict.gaps]),
        ("What to try", [("→", advice) for advice in verdict.advice]),
        ("Warnings", [("•", warning) for warning in step.warnings]),
        ("Alerts", [(clock(alert.seconds) if alert.seconds else "•", alert.text) for alert in step.alerts]),
    ]
    return [(heading, entries) for heading, entries in sections if entries]
