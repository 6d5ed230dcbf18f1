"""Joins what was made and measured in some runs into one entry for each GGUF file."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from modeltop.analysis.compare import pair
from modeltop.core.names import Statistic
from modeltop.core.snapshot import StepSnapshot
from modeltop.core.text import file_name

_UNQUANTIZED_BITS = 15.5
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
Figure = tuple[float, float | None]  # with its error


class CardRow(NamedTuple):
    """One file. Its `size` is the file's own, where `tensor_size` leaves out the vocabulary and the like."""

    file: str
    path: str
    type: str | None
    size: int | None
    tensor_size: int | None
    bits_per_weight: float | None
    ppl: Figure | None
    ppl_difference: Figure | None
    statistics: dict[Statistic, Figure]
    imatrix: str | None
    text: str | None
    chunk_size: int | None
    chunks: int | None
    kld_base: str | None
    beaten_by: str | None = None

    @property
    def kld(self) -> float | None:
        """The mean."""
        return self.statistics["kld"][0] if "kld" in self.statistics else None

    @property
    def known_size(self) -> int | None:
        """The file's, or else its tensors'."""
        return self.size or self.tensor_size


class Card(NamedTuple):
    """The quants from the largest down, and the model that they were measured against."""

    rows: tuple[CardRow, ...]
    base: CardRow | None
    model: str | None
    left_out: tuple[StepSnapshot, ...]  # since they did not succeed

    def label_of(self, row: CardRow) -> str:
        """For a plot: its type, unless another has that too."""
        is_unique = sum(other.type == row.type for other in self.rows) == 1
        return row.type if row.type and is_unique else row.file.removesuffix(".gguf")


@dataclass
class _File:
    """The step that made a file, and the newest that measured it in each way."""

    path: str
    size: int | None
    stamp: str | None
    made: StepSnapshot | None = None
    scored: StepSnapshot | None = None
    diverged: StepSnapshot | None = None


def card_of(steps: Sequence[StepSnapshot]) -> Card:
    """The steps must be in the order in which they ran, since a script may use one name for many files."""
    relevant = [step for step in steps if step.traits.measures_quality or step.quantize.target]
    files: list[_File] = []
    for step in relevant:
        if step.verdict.outcome == "succeeded":
            _take(files, step)
    base = _base(files)
    rows = [_row(file, base, files) for file in files if file is not base or _is_a_quant(file) or len(files) == 1]
    rows.sort(key=lambda row: -(row.known_size or 0))
    return Card(
        tuple(row._replace(beaten_by=_beater_of(row, rows)) for row in rows),
        _row(base, base, files) if base else None,
        next((step.model.name for step in relevant if step.model.name), None),
        tuple(step for step in relevant if step.verdict.outcome != "succeeded"),
    )


def _whole_path(step: StepSnapshot, path: str | None) -> str:
    return _SHARD.sub("", posixpath.normpath(posixpath.join(step.files.folder or "", path))) if path else ""


def _take(files: list[_File], step: StepSnapshot) -> None:
    if not step.traits.measures_quality:
        made = _File(_whole_path(step, step.files.output), step.files.output_size, step.files.output_stamp, step)
        # The same quant made again takes the place of the first, unless that was measured.
        files[:] = [
            one for one in files if one.path != made.path or one.scored or one.diverged or _type(one) != _type(made)
        ]
        files += [made] if made.path else []
        return
    read = _File(_whole_path(step, step.model.path), step.model.file_size, step.model.stamp)
    if (file := _same_as(read, files)) is None:
        files.append(file := read)
    file.path, file.size = read.path or file.path, read.size or file.size
    if step.ppl.kld is not None:
        file.diverged = step
    elif step.ppl.final is not None:
        file.scored = step


def _same_as(read: _File, files: list[_File]) -> _File | None:
    """A stamp shows it even after a move. A bare log has only a name to go by."""

    def could_be(file: _File) -> bool:
        if None not in (file.size, read.size) and file.size != read.size:
            return False
        are_placed = posixpath.isabs(file.path) and posixpath.isabs(read.path)
        return (
            file.path == read.path if are_placed else bool(read.path) and file_name(file.path) == file_name(read.path)
        )

    stamped = (file for file in reversed(files) if read.stamp and file.stamp == read.stamp)
    return next(stamped, None) or next(filter(could_be, reversed(files)), None)


def _base(files: list[_File]) -> _File | None:
    """The model that saved its logits, or else the largest that has a PPL."""
    scored = [(file, file.scored) for file in files if file.scored]
    ranked = sorted(scored, key=lambda one: (bool(one[1].files.kld_base), one[1].model.size or 0))
    return ranked[-1][0] if ranked else None


def _type(file: _File) -> str | None:
    measured = file.diverged or file.scored
    return (measured.model.file_type if measured else None) or (file.made.quantize.type_name if file.made else None)


def _tensors(file: _File) -> tuple[int | None, float | None]:
    """Their size, and their bits for each weight."""
    model = next((step.model for step in (file.diverged, file.scored) if step), None)
    if file.made and file.made.quantize.bits_per_weight and not (model and model.file_size):
        return file.made.quantize.written, file.made.quantize.bits_per_weight
    if model and model.size:
        return model.size, model.size * 8 / model.parameters if model.parameters else None
    return None, None


def _is_a_quant(file: _File) -> bool:
    bits = _tensors(file)[1]
    return bits < _UNQUANTIZED_BITS if bits else _type(file) not in ("F32", "F16", "BF16", None)


def _row(file: _File, base: _File | None, files: list[_File]) -> CardRow:
    scored = file.scored or file.diverged
    statistics = dict(file.diverged.ppl.statistics) if file.diverged else {}
    if file.diverged and file.diverged.ppl.kld is not None:
        statistics.setdefault("kld", (file.diverged.ppl.kld, None))
    kld_base = _whole_path(file.diverged, file.diverged.files.kld_base) if file.diverged else None
    # A KLD run takes its text from the base's logits.
    writers = (
        one.scored for one in files if one.scored and _whole_path(one.scored, one.scored.files.kld_base) == kld_base
    )
    with_the_text = file.scored or (next(writers, None) if kld_base else None)
    return CardRow(
        file_name(file.path),
        file.path,
        _type(file),
        file.size,
        *_tensors(file),
        ppl=(scored.ppl.final, scored.ppl.error) if scored and scored.ppl.final else None,
        ppl_difference=None if file is base else _difference(file, base, statistics),
        statistics=statistics,
        imatrix=(_whole_path(file.made, file.made.files.imatrix) or None) if file.made else None,
        text=with_the_text.files.text if with_the_text else None,
        chunk_size=scored.ppl.chunk_size if scored else None,
        chunks=scored.progress.done if scored else None,
        kld_base=kld_base or None,
    )


def _difference(file: _File, base: _File | None, statistics: dict[Statistic, Figure]) -> Figure | None:
    """It goes with the PPL that is shown. A KLD run has paired each token by itself."""
    if file.scored and base and base.scored and not isinstance(paired := pair(base.scored, file.scored), str):
        return paired.ppl, paired.error
    return statistics.get("ppl_difference")


def _beater_of(row: CardRow, rows: Sequence[CardRow]) -> str | None:
    """The best of those that are no larger, and nearer to the same base, or as near and smaller."""
    size, kld = row.known_size, row.kld
    if size is None or kld is None:
        return None
    rivals = [
        (other.kld, other.known_size, other.file)
        for other in rows
        if other.kld is not None and other.known_size and (other.kld_base, other.chunks) == (row.kld_base, row.chunks)
    ]
    better = [rival for rival in rivals if rival[0] <= kld and rival[1] <= size and rival[:2] != (kld, size)]
    return min(better)[2] if better else None
