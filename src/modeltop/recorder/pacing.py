"""How long the recorder sleeps. An exit, a new job and a request each wake it at once."""

from modeltop.analysis.run import Analysis


def sleep_for(analysis: Analysis, *, has_a_job: bool, since_job: float, since_exit: float, is_urgent: bool) -> float:
    """Seconds. `since_job` and `since_exit` are those since a model job last started, and since a process ended."""
    if analysis.is_loading or (has_a_job and analysis.current.phase == "starting" and since_job < 5):
        return 0.1 if since_job < 5 else 0.25 if since_job < 120 else 0.5
    if not has_a_job:  # the lookout does not know every program
        quiet = min(since_exit, since_job)
        return 0.04 if quiet < 3 else 0.2 if quiet < 30 else 0.5
    return 0.2 if is_urgent or since_job < 3 or analysis.stop is not None else 1.0
