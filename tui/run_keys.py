"""The keys of a run's screen. Where the bottom row is short, the later hints are left out, but for the last."""

from modeltop.tui.keys import Key

RUN_KEYS = (
    Key("space", "play", "space", "play", "Play or pause a past run."),
    Key("space", "pause", "space", "pause"),
    Key("q", "leave_running", "q", "leave running",
        "Leave. The job and its recording go on, and `modeltop view last` comes back."),
    Key("q", "leave", "q", "quit"),
    Key("g", "arm", "g", "guard", "At an alert on memory: arm the guard, which stops the job when about 3% is left."),
    Key("s", "stop", "s", "stop job",
        "Stop the job, after asking. For an imatrix it says what would be lost, and can wait for the next save."),
    Key("ctrl+c", "interrupt", "ctrl-c",
        help="In `run`: stop the job or leave it, and end the shell's loop. Elsewhere: leave."),
    Key("escape", "back"),

    Key("left", "scrub(-1)", "← →", "scrub",
        "Move through a past run by a second, with shift by a twentieth, and with home and end all the way."),
    Key("right", "scrub(1)"),
    Key("shift+left,pageup", "scrub_by_share(-0.05)"),
    Key("shift+right,pagedown", "scrub_by_share(0.05)"),
    Key("home", "scrub_by_share(-1)"),
    Key("end", "scrub_by_share(1)"),
    Key("plus,equals_sign", "speed(2)", "+ -", help="Play faster or slower."),
    Key("minus", "speed(0.5)"),

    Key("left", "move_cursor(-1)", "← →", "chunk"),
    Key("right", "move_cursor(1)"),
    Key("shift+left,pageup", "move_cursor(-10)"),
    Key("shift+right,pagedown", "move_cursor(10)"),
    Key("home", "cursor_to_first"),
    Key("end", "cursor_to_last"),
    Key("o", "outlier", "o", "outlier", "Put the chunk cursor on the next outlier."),

    Key("l", "log", "l", "log", "The whole log."),
    Key("e", "evidence", "e", help="The verdict's evidence, in the log."),
    Key("z", "zoom_next", "z", "zoom", "Zoom each panel in turn."),
    Key("1", "zoom('memory')", "1 2 3", help="Zoom one panel. A click does the same, and esc goes back."),
    Key("2", "zoom('load')"),
    Key("3", "zoom('work')"),
    Key("v", "verdict", "v", "verdict", "The whole verdict, with its evidence, advice and every alert."),
    Key("c", "cursor", "c", "cursor", "The chunk cursor. ← and → move it, and with shift by ten."),
    Key("slash", "search", "/", "search", "Search the log.", priority=True),
    Key("left_square_bracket", "step(-1)", "[ ]", "steps",
        "The step before or after, where a script ran several jobs."),
    Key("right_square_bracket", "step(1)"),
    Key("question_mark,f1,h", "help", "?", "help"),
)  # fmt: skip
