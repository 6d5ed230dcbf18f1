"""What `?` shows."""

from modeltop.tui.text_page import Section

HELP: tuple[Section, ...] = (
    ("Keys", (
        ("q", "Leave. The job and its recording go on, and `modeltop view last` comes back."),
        ("s", "Stop the job, after asking. For an imatrix it says what would be lost, and can wait for the next save."),
        ("ctrl-c", "In `run`: stop the job or leave it, and end the shell's loop. Elsewhere: leave."),
        ("g", "At an alert on memory: arm the guard, which stops the job when about 3% is left."),
        ("l  /  e", "The whole log; search it; go to the verdict's evidence."),
        ("v", "The whole verdict, with its evidence, advice and every alert."),
        ("z  1 2 3", "Zoom each panel in turn, or one of them. A click does the same, and esc goes back."),
        ("c", "The chunk cursor. ← and → move it, shift by ten, and o goes to the next outlier."),
        ("space", "Play or pause a past run. ← and → move by a second, shift by a twentieth, home and end fully."),
        ("+ -", "Play faster or slower."),
        ("[ ]", "The step before or after, where a script ran several jobs."),
        ("t", "Dark, light, or the terminal's own colours."),
        ("ctrl-z", "Suspend the screen. The job goes on."),
    )),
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
