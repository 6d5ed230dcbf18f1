"""Playing a record or a log again."""

import pytest

from modeltop.store.log_source import LogSource
from modeltop.store.record_source import RecordSource
from modeltop.store.replay import Replay
from support import LOGS, RECORDS, ROOT


def shown_at(replay, position):
    replay.paused = True
    replay.seek(position)
    replay.poll()
    return replay.snapshot()


def test_scrubbing_back_shows_what_was_shown_then():
    replay, seen = Replay(RecordSource(str(ROOT / "src/modeltop/demo/imatrix"))), {}
    for position in (3, 20, 50, 20, 3, 1000, 50):
        step = shown_at(replay, position).step
        figures = (step.phase, step.load.done, list(step.ppl.points), step.memory)
        assert seen.setdefault(position, figures) == figures
    assert [seen[position][0] for position in (3, 20, 1000)] == ["loading", "computing", "done"]


@pytest.mark.parametrize(("number", "task"), [(1, "imatrix"), (2, "quantize"), (3, "perplexity")])
@pytest.mark.parametrize("kind", ["record", "log"])
def test_a_replay_of_one_step_shows_that_step_from_its_start_to_its_end(tmp_path, kind, number, task):
    if kind == "record":
        source = RecordSource(str(RECORDS / "format-1/script"), number)
    else:
        logs = (LOGS / f"{name}.pipe.log" for name in ("imatrix-v4", "quantize", "perplexity"))
        (tmp_path / "all.log").write_bytes(b"".join(log.read_bytes() for log in logs))
        source = LogSource(str(tmp_path / "all.log"), step_number=number)
    replay = Replay(source)
    first, middle, last = (shown_at(replay, at) for at in (0, (replay.start + replay.end) / 2, 10**6))
    assert [snapshot.step_number for snapshot in (first, middle, last)] == [number] * 3
    assert (first.step.verdict.outcome, last.step.verdict.outcome, last.step.task) == ("running", "succeeded", task)
