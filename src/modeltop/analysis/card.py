"""Joins what was made and measured in some runs into one entry for each GGUF file."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import mode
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
    cautions: tuple[str, ...] = ()  # of the step that made it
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
    left_out: tuple[StepSnapshot, ...]  # since they did not succeed, or their result was not read
    warnings: tuple[str, ...] = ()  # for its maker, and not for its readers

    @property
    def comparable(self) -> tuple[CardRow, ...]:
        """The rows that have a size, and a KLD against the logits that most were measured against."""
        measured = [row for row in self.rows if row.kld is not None and row.known_size]
        usual = mode(row.kld_base for row in measured) if measured else None
        return tuple(row for row in measured if row.kld_base == usual)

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
    scorings: list[StepSnapshot] = field(default_factory=list)  # a base may have been scored on several texts
    reference: StepSnapshot | None = None  # the step that saved the logits for its KLD


def card_of(steps: Sequence[StepSnapshot]) -> Card:
    """The steps must be in the order in which they ran, since a script may use one name for many files."""
    relevant = [step for step in steps if step.traits.measures_quality or step.quantize.target]
    files: list[_File] = []
    for step in filter(_has_a_result, relevant):
        _take(files, step)
    base = _base(files)
    rows = [_row(file, base) for file in files if file is not base or _is_a_quant(file) or len(files) == 1]
    rows.sort(key=lambda row: -(row.known_size or 0))
    return Card(
        tuple(row._replace(beaten_by=_beater_of(row, rows)) for row in rows),
        _row(_as_most_know_it(base, files), None) if base else None,
        next((step.model.name for step in relevant if step.model.name), None),
        tuple(step for step in relevant if not _has_a_result(step)),
        tuple(f"{file_name(file.path)}: {text}" for file in files if file.made for text in file.made.warnings),
    )


def _has_a_result(step: StepSnapshot) -> bool:
    is_unread = step.traits.measures_quality and step.ppl.final is None and step.ppl.kld is None
    return step.verdict.outcome == "succeeded" and not is_unread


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
        file.diverged, file.reference = step, _reference_of(step, files)
    else:
        file.scored = step
        file.scorings.append(step)


def _reference_of(step: StepSnapshot, files: list[_File]) -> StepSnapshot | None:
    logits = _whole_path(step, step.files.kld_base)
    scorings = (one for file in reversed(files) for one in reversed(file.scorings))
    return next((one for one in scorings if logits and _whole_path(one, one.files.kld_base) == logits), None)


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
    """The model whose logits were used most, or else one that saved its logits, or else the largest that has a PPL."""

    def rank(file: _File) -> tuple[int, bool, int]:
        uses = sum(_uses_of(one, files) for one in file.scorings)
        return uses, any(one.files.kld_base for one in file.scorings), file.scorings[-1].model.size or 0

    return max((file for file in reversed(files) if file.scorings), key=rank, default=None)


def _uses_of(scoring: StepSnapshot, files: list[_File]) -> int:
    return sum(file.reference is scoring for file in files)


def _as_most_know_it(base: _File, files: list[_File]) -> _File:
    """With the PPL of the text that most of the KLDs were measured on."""
    return replace(base, scored=max(reversed(base.scorings), key=lambda one: _uses_of(one, files)))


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


def _row(file: _File, base: _File | None) -> CardRow:
    scored = file.scored or file.diverged
    statistics = dict(file.diverged.ppl.statistics) if file.diverged else {}
    if file.diverged and file.diverged.ppl.kld is not None:
        statistics.setdefault("kld", (file.diverged.ppl.kld, None))
    kld_base = _whole_path(file.diverged, file.diverged.files.kld_base) if file.diverged else None
    with_the_text = file.scored or file.reference  # a KLD run takes its text from the base's logits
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
        cautions=file.made.verdict.cautions if file.made else (),
    )


def _difference(file: _File, base: _File | None, statistics: dict[Statistic, Figure]) -> Figure | None:
    """It goes with the PPL that is shown. A KLD run has paired each token by itself."""
    for scoring in reversed(base.scorings) if base else ():
        if file.scored and not isinstance(paired := pair(scoring, file.scored), str):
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
