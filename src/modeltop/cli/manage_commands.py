"""The commands that list, wait for, stop and delete runs."""

import click

from modeltop.cli.shared.options import DURATION, complete_run

_host_option = click.option(
    "--host", "hosts", metavar="HOST", multiple=True, help="Ask this machine instead. Repeatable."
)
_run_argument = click.argument("run", shell_complete=complete_run)


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_host_option
def list_runs(as_json: bool = False, hosts: tuple[str, ...] = ()) -> int:
    """List the runs, newest first."""
    from modeltop.cli import list as overview

    return overview.list_runs(as_json, hosts)


@click.command()
@click.argument("run", required=False, shell_complete=complete_run)
@_host_option
def status(run: str | None, hosts: tuple[str, ...]) -> int:
    """Print one line, for tmux's status bar or a prompt.

    Without RUN it tells of the live runs, and prints nothing when there is none.

    \b
    Example, in ~/.tmux.conf:
      set -g status-right '#(modeltop status)'
    """
    from modeltop.cli import list as overview

    return overview.status(run, hosts)


@click.command()
@_run_argument
@click.option("--until", type=click.Choice(["ready", "end"]), default="end", help="Return once a server is up.")
@click.option("--timeout", type=DURATION, help="Give up after this long, with status 124: 90s, 15m, 2h.")
def wait(run: str, until: str, timeout: float | None) -> int:
    """Wait for a run, then exit as `run` does.

    \b
    Example:
      modeltop wait --until ready "$(modeltop run --detach -- llama-server -m model.gguf)"
    """
    from modeltop.cli.shared import waiting as control

    return control.wait(run, until == "ready", timeout)


@click.command()
@_run_argument
@click.option("--force", is_flag=True, help="Send SIGKILL instead of SIGTERM.")
@click.option("--after-save", is_flag=True, help="Let an imatrix reach its next save first.")
def stop(run: str, force: bool, after_save: bool) -> None:
    """End a run's job, and wait for it."""
    if force and after_save:
        raise click.UsageError("--force and --after-save cannot be used together")
    from modeltop.cli.shared import waiting as control

    control.stop(run, "after_save" if after_save else "SIGKILL" if force else "SIGTERM")


@click.command()
@_run_argument
def detach(run: str) -> None:
    """End the recording, and leave the job running."""
    from modeltop.cli.shared import waiting as control

    control.detach(run)


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1, shell_complete=complete_run)
@click.option("--older-than", type=DURATION, help="Delete every run that ended longer ago than this: 12h, 30d.")
def rm(runs: tuple[str, ...], older_than: float | None) -> None:
    """Delete runs that have ended."""
    if bool(runs) == (older_than is not None):
        raise click.UsageError("name the runs to delete, or give --older-than, but not both")
    from modeltop.cli.shared import waiting as control

    control.remove(runs) if older_than is None else control.prune(older_than)


COMMANDS = (list_runs, status, wait, stop, detach, rm)
