"""The ways in which people install it."""

import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from support import ROOT, require


def run(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True, **options)


@pytest.fixture
def repository(tmp_path):
    """The working tree, as a commit."""
    require("git")
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        f"--git-dir={tmp_path}/repo.git",
        f"--work-tree={ROOT}",
    ]
    run("git", "init", "--bare", tmp_path / "repo.git")
    run(*git, "add", "--all")
    run(*git, "commit", "-m", "test")
    return tmp_path / "repo.git"


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_install_runs_outside_the_checkout(modeltop, tmux, tmp_path, repository, how):
    source = f"git+file://{repository}"
    if how == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)  # by way of the sdist
        (source,) = (tmp_path / "dist").glob("*.whl")
        assert "modeltop/demo/imatrix/output.log" in zipfile.ZipFile(source).namelist()
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (site,) = venv.glob("lib/*/site-packages")
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", source)
    assert sorted(path.name.split("-")[0] for path in site.iterdir()) == ["modeltop", "modeltop"]
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(
        run(venv / "bin/python", "-c", "import modeltop.tui as t; print(t.__file__)", cwd="/").stdout
    ).is_relative_to(site)
    tmux.open(f"{venv}/bin/modeltop run -- echo hello; echo status=$?; read; {venv}/bin/modeltop demo --speed 100")
    tmux.shows("Memory", "SUCCEEDED", "status=0")
    tmux.press("Enter")
    tmux.shows("recording", "Finished 72 chunks")


def test_a_clone_without_symlinks_does_not_build(tmp_path, repository):
    run("git", "clone", "-c", "core.symlinks=false", repository, tmp_path / "clone")
    with pytest.raises(subprocess.CalledProcessError) as refused:
        run(sys.executable, "-m", "build", "--wheel", tmp_path / "clone")
    assert "must be a symlink" in refused.value.stdout + refused.value.stderr
