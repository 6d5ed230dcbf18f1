"""The table of `card`: for a model card, a spreadsheet or a script."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from modeltop.analysis.card import Card, CardRow, Figure
from modeltop.core.names import Statistic
from modeltop.core.text import file_name
from modeltop.core.units import count_of, size
from modeltop.reports.escaping import for_a_spreadsheet, for_markdown

BEATEN = "†"
_WORD_COLUMNS = ("file", "type", "imatrix")
_KEYS: dict[Statistic, tuple[str, str | None]] = {
    "kld": ("kld", "kld_error"),
    "kld_99": ("kld_99", None),
    "kld_999": ("kld_99_9", None),
    "same_top": ("same_top_percent", "same_top_error"),
    "rms_dp": ("rms_delta_p_percent", "rms_delta_p_error"),
}


def as_json(card: Card) -> dict[str, Any]:
    """This is a public contract: add keys, and change none."""
    return {
        "schema": 1,
        "model": card.model,
        "base": card.base and _fields(card.base),
        "rows": list(map(_fields, card.rows)),
    }


def _fields(row: CardRow) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "file": row.file,
        "type": row.type,
        "bytes": row.size,
        "tensor_bytes": row.tensor_size,
        "bits_per_weight": row.bits_per_weight,
    }
    figures = [(("ppl", "ppl_error"), row.ppl), (("paired_ppl_difference", "paired_error"), row.ppl_difference)]
    for keys, figure in (*figures, *((keys, row.statistics.get(name)) for name, keys in _KEYS.items())):
        fields |= {key: value for key, value in zip(keys, figure or (None, None), strict=True) if key}
    settings = {"text": row.text, "chunk_size": row.chunk_size, "chunks": row.chunks, "imatrix": row.imatrix}
    return fields | {"beaten_by": row.beaten_by, **settings, "path": row.path}


def as_csv(card: Card) -> str:
    """The rows of the JSON. There must be one."""
    out, rows = io.StringIO(), list(map(_fields, card.rows))
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([for_a_spreadsheet(one) if isinstance(one, str) else one for one in row.values()] for row in rows)
    return out.getvalue().rstrip("\n")


def markdown(card: Card) -> str:
    """The table, lined up so that it can be read as it is, and beneath it how its figures came about."""
    has_one_imatrix = len({row.imatrix for row in card.rows}) == 1
    rows = [_cells(row, has_one_imatrix) for row in card.rows]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    table = [names, *([for_markdown(row[name]) for name in names] for row in rows)]
    widths = [max(*map(len, column), 4) for column in zip(*table, strict=True)]
    lines = [
        [
            cell.ljust(width) if name in _WORD_COLUMNS else cell.rjust(width)
            for name, cell, width in zip(names, row, widths, strict=True)
        ]
        for row in table
    ]
    lines.insert(
        1,
        [
            "-" * (width - 1) + ("-" if name in _WORD_COLUMNS else ":")
            for name, width in zip(names, widths, strict=True)
        ],
    )
    notes = [f"- {for_markdown(note)}" for note in _notes(card, has_one_imatrix)]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", *notes]).rstrip()


def _with_error(figure: Figure | None, form: str, unit: str = "") -> str:
    if figure is None:
        return ""
    value, error = figure
    return f"{value:{form}}{unit}" if error is None else f"{value:{form}} ± {error:{form.lstrip('+')}}{unit}"


def _cells(row: CardRow, has_one_imatrix: bool) -> dict[str, str]:
    alone = {name: (value, None) for name, (value, _) in row.statistics.items()}
    return {
        "file": f"{row.file} {BEATEN}" if row.beaten_by else row.file,
        "type": row.type or "",
        "size": size(row.size) if row.size else f"≈ {size(row.tensor_size)}" if row.tensor_size else "",
        "BPW": f"{row.bits_per_weight:.2f}" if row.bits_per_weight else "",
        "PPL": _with_error(row.ppl, ".4f"),
        "ΔPPL": _with_error(row.ppl_difference, "+.4f"),
        "mean KLD": _with_error(row.statistics.get("kld"), ".6f"),
        "99% KLD": _with_error(alone.get("kld_99"), ".4f"),
        "99.9% KLD": _with_error(alone.get("kld_999"), ".4f"),
        "same top": _with_error(alone.get("same_top"), ".2f", "%"),
        "RMS Δp": _with_error(alone.get("rms_dp"), ".2f", "%"),
        "imatrix": "" if has_one_imatrix else file_name(row.imatrix or ""),
    }


def _notes(card: Card, has_one_imatrix: bool) -> Iterable[str]:
    if base := card.base:
        about = (base.type, base.size and size(base.size), base.ppl and f"PPL {_with_error(base.ppl, '.4f')}")
        yield f"Base: {', '.join(str(part) for part in (base.file, *about) if part)}."
    stored = {
        row.statistics["base_ppl"][0]
        for row in card.rows
        if "base_ppl" in row.statistics and row.ppl_difference == row.statistics.get("ppl_difference")
    }
    if len(stored) == 1:  # the logits are stored roughly, so this is not quite the base's own
        yield f"ΔPPL is paired, token by token, with the base's stored logits, whose PPL is {stored.pop():.4f}."
    elif any(row.ppl_difference for row in card.rows):
        yield "ΔPPL is paired with the base, on the same chunks."
    by_setting: dict[str, list[str]] = {}
    for row in card.rows:
        if row.ppl:
            by_setting.setdefault(_setting(row), []).append(row.file)
    for setting, files in by_setting.items():
        yield f"Text{' for ' + ', '.join(files) if len(by_setting) > 1 else ''}: {setting}."
    if has_one_imatrix and (imatrix := card.rows[0].imatrix):
        yield f"Imatrix: {file_name(imatrix)}."
    if apart := [row.file for row in card.rows if row.kld_base and row.known_size and row not in card.comparable]:
        yield f"Measured against other logits, and not to be compared with the rest: {', '.join(apart)}."
    yield from (f"{row.file}: {caution}." for row in card.rows for caution in row.cautions)
    if any(row.size is None and row.tensor_size for row in card.rows):
        yield "≈ marks the size of the tensors, where the file's own is not known."
    yield from (
        f"{BEATEN} {row.file} is beaten in both size and KLD by {row.beaten_by}." for row in card.rows if row.beaten_by
    )


def _setting(row: CardRow) -> str:
    """Only file names: a card is published, and a path tells of its maker's machine."""
    chunks = count_of(row.chunks, "chunk") if row.chunks else "chunks"
    length = f" of {row.chunk_size} tokens" if row.chunk_size else ""
    return f"{file_name(row.text) if row.text else 'not recorded'}, {chunks}{length}"
