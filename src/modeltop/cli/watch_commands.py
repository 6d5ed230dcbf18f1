"""The commands that watch a job."""

from typing import Any

import click

from modeltop.cli.shared.options import SPEED, TAKES_A_COMMAND, ascii_option, complete_run_or_file, recording_options


@click.command(context_settings=TAKES_A_COMMAND)
@recording_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], **options: Any) -> int:
    """Launch a job and watch it.

    The job runs apart from this terminal, so leaving, a dropped connection or a closed pane never stop it. The exit
    status is 0 only if it really succeeded, and 75 if you left while it still runs.

    \b
    Examples:
      modeltop run -- llama-imatrix -m model.gguf -f calibration.txt
      modeltop run --min-free 2G -- ./ds4 --cuda -m model.gguf -p Hello
      modeltop run --detach --name night -- bash quantize-all.sh
    """
    from modeltop.cli.shared import recording

    return recording.launch(command, recording.Options(**options))


@click.command()
@click.argument("target", metavar="PID|NAME")
@click.option("--log", metavar="FILE|-", type=click.Path(allow_dash=True), help="Its log, where that cannot be found.")
@recording_options
def attach(target: str, log: str | None, **options: Any) -> int:
    """Watch a process that is already running.

    \b
    Examples:
      modeltop attach llama-imatrix
      modeltop attach 41233 --log imatrix.log
      journalctl -fu ollama | modeltop attach ollama --log -
    """
    from modeltop.cli.shared import recording

    return recording.attach(target, log, recording.Options(**options))


@click.command()
@click.argument("target", metavar="RUN|FILE|-", default="last", shell_complete=complete_run_or_file)
@click.option("--speed", type=SPEED, metavar="X", help="Replay from the start, this many times as fast.")
@ascii_option
def view(target: str, speed: float | None) -> None:
    """Open a run, live or ended, or a log.

    \b
    Examples:
      modeltop view last
      modeltop view imatrix.log
      modeltop view night --speed 60
    """
    from modeltop.cli.shared import screens
    from modeltop.store import lookup

    screens.view(lookup.find(target, files_too=True), speed)


@click.command()
@click.option("--speed", type=SPEED, metavar="X", help="Play this many times as fast as it ran.")
@ascii_option
def demo(speed: float | None) -> None:
    """Play a recording of a real run. It needs no model."""
    from modeltop.cli.shared import screens

    screens.demo(speed)


COMMANDS = (run, attach, view, demo)
