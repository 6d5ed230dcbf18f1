"""Success needs evidence: real llama.cpp, where its output is unread, lost or hard to catch."""

import shlex

import psutil
import pytest

from support import UNTIL_GO, ending, scoring, until

UNKNOWN, GOOD, NAN = ("unknown", None), ("succeeded", None), ("failed", "non_finite")


def perplexity(model, chunks=20):
    return shlex.join(scoring(chunks, tool="llama-perplexity", model=model))


def attach_unread(modeltop, command):
    """The job waits for its text, which comes through a pipe once it has been attached to. Its output goes nowhere."""
    command = [word.replace("text.txt", "/dev/stdin") for word in command]
    job = modeltop.start("bash", "-c", f"exec {shlex.join(command)} < <({UNTIL_GO}; cat text.txt)")
    until(lambda: psutil.Process(job.pid).name().startswith("llama-"))
    run = modeltop("attach", "--detach", job.pid).stdout.strip()
    modeltop.go()
    return modeltop("wait", run).returncode, modeltop.report()


def test_a_perplexity_whose_output_cannot_be_read_is_unknown(modeltop, nan_model):
    status, report = attach_unread(modeltop, scoring(20, tool="llama-perplexity", model="nan.gguf"))
    assert (status, ending(report), report["verdict"]["exit_code"]) == (1, UNKNOWN, 0)
    assert "also does after NaN" in report["verdict"]["summary"]
    assert report["verdict"]["evidence"] == ["its output goes to /dev/null"]


def test_an_imatrix_whose_output_cannot_be_read_is_judged_by_its_file(modeltop, llama):
    status, report = attach_unread(modeltop, scoring(20, "-o", "i.gguf"))
    assert (status, ending(report), report["verdict"]["certainty"]) == (0, GOOD, "likely")
    assert report["verdict"]["evidence"] == ["i.gguf is whole, and no NaN was found in it"]


@pytest.mark.parametrize("sink", ["2>&1 | grep Final", ">/dev/null 2>&1"])
def test_a_perplexity_whose_script_hides_its_output_is_unknown(modeltop, nan_model, sink):
    assert modeltop("run", "--", "bash", "-c", f"{perplexity('nan.gguf')} {sink}; true").returncode == 1
    assert ending(modeltop.report()) == UNKNOWN


def test_a_result_that_gets_through_a_filter_is_evidence(modeltop, llama):
    assert modeltop("run", "--", "bash", "-c", f"{perplexity('tiny.gguf')} 2>&1 | grep Final").returncode == 0
    assert modeltop.report()["verdict"]["certainty"] == "certain"
