"""The few figures that `list`, `status` and `metrics` need. The recorder keeps them in snapshot.json."""

from typing import Any

from modeltop.core.snapshot import Job, Pool, Snapshot
from modeltop.core.units import clock, percent
from modeltop.reports.as_json import run_object

Summary = dict[str, Any]


def summarize(snapshot: Snapshot) -> Summary:
    job = snapshot.job
    last = job.ppl.last
    return {
        **(run_object(snapshot) or {}),
        "outcome": job.verdict.outcome,
        "cause": job.verdict.cause,
        "seconds": job.seconds,
        "summary": job.verdict.summary,
        "live": snapshot.live,
        "task": job.task,
        "status": status_line(snapshot),
        "figures": {
            "pools": [_pool(key, pool) for key, pool in _pools(job)],
            "load": [job.load.done, job.load.total, job.load.fraction, job.load.eta],
            "progress": [job.progress.done, job.progress.total, job.progress.fraction, job.progress.eta],
            "unit": job.progress.unit,
            "ppl": job.ppl.final or (last and last.running),
            "kld": job.ppl.kld,
            "tokens": [job.throughput.prompt, job.throughput.generation],
            "forecast": [job.forecast.fits, job.forecast.needed, job.forecast.available],
            "alerts": sorted({alert.kind for alert in job.alerts if alert.active}),
        },
    }


def _pools(job: Job) -> list[tuple[str, Pool]]:
    host = [("host", job.memory.host)] if job.memory.host else []
    return host + [(f"gpu{number}", gpu) for number, gpu in enumerate(job.memory.gpus) if not gpu.unified]


def _pool(key: str, pool: Pool) -> list[object]:
    return [key, pool.total, pool.available, pool.run, pool.peak]


def status_line(snapshot: Snapshot) -> str:
    """Such as `imatrix 144/209 PPL 9.86 ETA 0:58 RAM 71%`. Only figures and fixed words: nothing from the log."""
    job, verdict = snapshot.job, snapshot.job.verdict
    parts = [job.task or "job"]
    last = job.ppl.last
    loading = job.phase == "loading" and not job.load.finished
    if verdict.outcome != "running":
        parts.append(verdict.outcome + (f" ({verdict.cause})" if verdict.cause else ""))
    elif loading:
        parts.append("loading" + (f" {percent(job.load.fraction)}" if job.load.fraction is not None else ""))
    elif job.progress.done is not None:
        parts.append(f"{job.progress.done}/{job.progress.total}" if job.progress.total else str(job.progress.done))
    if job.ppl.kld is not None:
        parts.append(f"KLD {job.ppl.kld:.4f}")
    elif last:
        parts.append("PPL NaN" if last.running is None else f"PPL {last.running:.2f}")
    elif job.task == "serve" and job.throughput.generation:
        parts.append(f"{job.throughput.generation:.1f} t/s")
    if snapshot.live:
        if (eta := job.load.eta if loading else job.progress.eta) is not None:
            parts.append(f"ETA {clock(eta)}")
        for key, pool in _pools(job):
            if pool.total and pool.available is not None and (key == "host" or pool.run):
                parts.append(f"{'RAM' if key == 'host' else key.upper()} {percent(1 - pool.available / pool.total)}")
        parts += [f"!{kind}" for kind in dict.fromkeys(alert.kind for alert in job.alerts if alert.active)]
    return " ".join(parts)
