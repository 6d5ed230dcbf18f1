"""`modeltop resume`, on real imatrix jobs that are really killed."""

import hashlib
import os
import signal
import subprocess

import gguf
import pytest

from support import ending, scoring, until

CHUNKS = 400


def counts_in(path):
    return {one.name: one.data.tolist() for one in gguf.GGUFReader(path).tensors if one.name.endswith(".counts")}


def contents(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.glob("i.*")}


def killed_after(modeltop, run, chunks):
    """Kills its job between two saves, once it has got this far."""
    pid = modeltop.computing(run, chunks)["run"]["pid"]
    while True:
        os.kill(pid, signal.SIGSTOP)
        until(lambda: " T " in open(f"/proc/{pid}/stat").read())  # noqa: SIM115
        if not any(".gguf" in os.readlink(entry.path) for entry in os.scandir(f"/proc/{pid}/fd")):
            break
        os.kill(pid, signal.SIGCONT)
    os.kill(pid, signal.SIGKILL)
    modeltop("wait", run)
    return modeltop.report(run)


@pytest.fixture
def killed(modeltop, llama):
    run = modeltop.detached(*scoring(CHUNKS, "-o", "i.gguf"), options=["--name", "night"])
    killed_after(modeltop, run, 30)
    return run


def test_killed_and_resumed_twice_it_is_the_matrix_of_one_whole_run(modeltop, llama, killed):
    modeltop("run", "--name", "whole", "--", *scoring(CHUNKS, "-o", "whole.gguf"))
    first, saved = contents(llama), modeltop.report(killed)["imatrix"]["complete_chunks"]
    assert f"modeltop resume {killed}" in modeltop("report", killed).stdout

    second = killed_after(modeltop, modeltop("resume", "night", "--detach").stdout.strip(), saved + 25)
    assert second["progress"]["total"] == CHUNKS and second["progress"]["done"] >= saved + 25
    both = contents(llama)
    assert both["i.gguf"] == first["i.gguf"] and counts_in(llama / "i.resume1.gguf")

    done = modeltop("resume", killed)
    report, whole = modeltop.report(), modeltop.report("whole")
    assert (
        done.returncode == 0
        and "The whole imatrix is i.gguf, and the partial one is kept as i.partial1.gguf" in done.stderr
    )
    assert (report["progress"]["done"], report["imatrix"]["path"], report["run"]["name"]) == (CHUNKS, "i.gguf", "night")
    assert report["ppl"]["final"] == pytest.approx(whole["ppl"]["final"], rel=0.002)
    assert report["ppl"]["error"] == pytest.approx(whole["ppl"]["error"], rel=0.2)
    curves = [[point["running"] for point in one["ppl"]["points"]] for one in (report, whole)]
    assert curves[0] == pytest.approx(curves[1], rel=0.002)
    ours, theirs = counts_in(llama / "i.gguf"), counts_in(llama / "whole.gguf")
    assert len([name for name in theirs if ours[name] != theirs[name]]) <= 1 < len(theirs)
    after = contents(llama)
    assert (after["i.partial1.gguf"], after["i.resume1.gguf"]) == (first["i.gguf"], both["i.resume1.gguf"])
    assert "has finished it" in modeltop("resume", killed).stderr


def test_a_try_that_left_no_whole_save_is_made_again_and_overwrites_nothing(modeltop, llama, killed):
    for name in ("i.resume1.gguf", "i.partial1.gguf"):
        (llama / name).write_text("the user's own")
    run = modeltop("resume", "--detach").stdout.strip()
    pid = modeltop.report_when(lambda report: report["imatrix"]["saved_chunks"], run)["run"]["pid"]
    os.kill(pid, signal.SIGSTOP)
    assert "is going on with it" in modeltop("resume", killed).stderr
    os.truncate(llama / "i.resume2.gguf", 100)  # as by a kill in mid-save
    os.kill(pid, signal.SIGKILL)
    modeltop("wait", run)
    assert modeltop("resume", run).returncode == 0
    assert sorted(contents(llama)) == [
        "i.gguf",
        "i.partial1.gguf",
        "i.partial2.gguf",
        "i.resume1.gguf",
        "i.resume2.gguf",
    ]
    assert {(llama / name).read_text() for name in ("i.resume1.gguf", "i.partial1.gguf")} == {"the user's own"}


def flip_a_byte(path, at):
    with open(path, "r+b") as file:
        file.seek(at, os.SEEK_END)
        byte = file.read(1)
        file.seek(at, os.SEEK_END)
        file.write(bytes([byte[0] ^ 1]))


@pytest.mark.parametrize(
    ("name", "said"), [("tiny.gguf", "the model"), ("text.txt", "the text"), ("i.gguf", "the partial imatrix")]
)
def test_it_refuses_when_a_file_has_changed(modeltop, llama, killed, name, said):
    flip_a_byte(llama / name, -40)
    done = modeltop("resume", killed)
    assert done.returncode == 125 and f"{said} {llama / name} has changed" in done.stderr
    assert sorted(contents(llama)) == ["i.gguf"]


def test_it_refuses_while_the_matrix_is_being_written_and_minds_no_touch_of_the_text(modeltop, llama, killed):
    with open(llama / "i.gguf", "ab") as matrix:
        writer = modeltop.start("sleep", 600, stdout=matrix)
    assert f"is being written by process {writer.pid}" in modeltop("resume", killed).stderr
    writer.kill()
    writer.wait()
    (llama / "text.txt").touch()
    assert modeltop("resume", killed).returncode == 0


def test_it_refuses_a_masked_secret_and_where_there_is_nothing_to_resume(modeltop, llama):
    run = modeltop.detached(*scoring(CHUNKS, "-o", "i.gguf", "--hf-token", "hf_" + "a" * 34))
    modeltop.computing(run)
    assert "still running" in modeltop("resume", run).stderr
    killed_after(modeltop, run, 30)
    assert "has a secret" in modeltop("resume", run).stderr
    for command, said in (
        (scoring(3), "is complete"),
        (["true"], "no llama-imatrix"),
        (scoring(model="none.gguf"), "no whole save"),
    ):
        modeltop("run", "--", *command)
        done = modeltop("resume", "last")
        assert done.returncode == 125 and "nothing to resume" in done.stderr and said in done.stderr


def test_a_scripts_imatrix_goes_on_in_its_own_folder_with_its_own_program(modeltop, llama):
    (llama / "sub").mkdir()
    job = " ".join(scoring(CHUNKS, "-o", "i.gguf", model="../tiny.gguf")).replace("text.txt", "../text.txt")
    killed_after(modeltop, run := modeltop.detached("bash", "-c", f"cd sub; {job}; true"), 30)
    only_ours = os.path.dirname(subprocess.check_output(["which", "modeltop"], text=True))
    assert modeltop("resume", run, env={"PATH": f"{only_ours}:/usr/bin:/bin"}).returncode == 0
    assert sorted(contents(llama / "sub")) == ["i.gguf", "i.partial1.gguf"]


def test_a_key_on_the_verdict_resumes(modeltop, killed, tmux):
    tmux.open(f"modeltop view {killed}")
    tmux.shows("Press r")
    tmux.press("r")
    tmux.shows("SUCCEEDED", f"Finished {CHUNKS} chunks")
    assert ending(modeltop.report()) == ("succeeded", None)
