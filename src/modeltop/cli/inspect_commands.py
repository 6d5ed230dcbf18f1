"""The commands that look at a run, a command or the machine, and change nothing."""

import click

from modeltop.cli.shared.options import TAKES_A_COMMAND, ascii_option, complete_run_or_file
from modeltop.cli.shared.terminal import is_interactive, say

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command()
@click.argument("target", metavar="RUN|FILE|-", default="last", shell_complete=complete_run_or_file)
@_json_option
@ascii_option
def report(target: str, as_json: bool) -> None:
    """Print the figures and verdict of a run or a log.

    \b
    Examples:
      modeltop report last
      modeltop report imatrix.log --json | jq .verdict
      journalctl -u llama | modeltop report -
    """
    from modeltop.cli.shared import opening as sources
    from modeltop.store import lookup

    sources.print_report(sources.read(lookup.find(target, files_too=True)), as_json)


@click.command()
@click.argument("targets", metavar="RUN|FILE...", nargs=-1, required=True, shell_complete=complete_run_or_file)
@click.option("--markdown", "form", flag_value="markdown", help="Print the table for a model card.")
@click.option("--csv", "form", flag_value="csv", help="Print the table for a spreadsheet.")
@ascii_option
def compare(targets: tuple[str, ...], form: str | None) -> None:
    """Show the curves and figures of several runs together.

    Each is paired, chunk by chunk, with the first. A run of several jobs gives a row for each.

    \b
    Examples:
      modeltop compare f16 q8 q4
      modeltop compare --markdown logs/*.log
    """
    from modeltop.analysis.compare import compare as compare_jobs
    from modeltop.cli.shared import opening as sources
    from modeltop.reports import comparison, table

    rows = compare_jobs([named for target in targets for named in sources.named_jobs(target)])
    if form:
        return say(comparison.markdown(rows) if form == "markdown" else comparison.as_csv(rows))
    if is_interactive():
        from modeltop.cli.shared import screens

        screens.compare(comparison.cells(rows), [row.step.ppl for row in rows])
    return say("\n".join(table.aligned(comparison.cells(rows))))


@click.command(context_settings=TAKES_A_COMMAND)
@_json_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def check(command: tuple[str, ...], as_json: bool) -> int:
    """Look for what would make a job fail, without starting it.

    It reads only headers, and exits 1 if the job would fail.

    \b
    Example:
      modeltop check -- llama-quantize model.gguf out.gguf IQ2_XS
    """
    from modeltop.cli import check as checking

    return checking.check(command, as_json)


@click.command()
@click.option("--listen", metavar="[ADDR:]PORT", help="Serve them over HTTP, on loopback unless ADDR says otherwise.")
def metrics(listen: str | None) -> None:
    """Print or serve Prometheus metrics of live and recent runs.

    \b
    Examples:
      modeltop metrics
      modeltop metrics --listen 9819
    """
    from modeltop.cli import metrics as exporting

    exporting.serve(listen) if listen is not None else exporting.print_once()


@click.command()
def doctor() -> None:
    """Say what can be measured here, and why not the rest."""
    from modeltop.cli import doctor as diagnosis

    say("\n".join(diagnosis.lines()))


COMMANDS = (report, compare, check, metrics, doctor)
