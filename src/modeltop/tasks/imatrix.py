"""Collecting an importance matrix. It is saved every few chunks, so an interrupted job can be resumed."""

import os
from typing import BinaryIO, NamedTuple

from msgspec import field
from msgspec.structs import replace

from modeltop.core import events as e
from modeltop.core import facts as f
from modeltop.core.invocation import Continuation, Invocation
from modeltop.core.names import Cause
from modeltop.core.secrets import MASK
from modeltop.core.snapshot import StepSnapshot
from modeltop.core.stamps import stamp_of
from modeltop.core.text import file_name, numbered_names, one_line
from modeltop.core.work import Saves
from modeltop.core.wrappers import Launch
from modeltop.gguf.imatrix import read_imatrix, thinness
from modeltop.gguf.non_finite import require_finite
from modeltop.tasks import carrying_on
from modeltop.tasks.base import StepAccess
from modeltop.tasks.inspection import Inspection
from modeltop.tasks.progress import Progress
from modeltop.tasks.scoring import Scoring

_MOST_SAVES = 256
_USUAL_CONTEXT = 512
_ROUGHNESS = 1.5  # by this much a text's chunks may be fewer than its size suggests
# After these, going on would only meet the same trouble.
_NOT_WORTH_RESUMING: tuple[Cause, ...] = ("non_finite", "output_failed")


class Resume(NamedTuple):
    """The command that carries a job on, and what to say of it or of why there is none."""

    command: str | None = None
    advice: tuple[str, ...] = ()
    onward: Continuation | None = None
    chunks: int = 0
    is_mid_batch: bool = False


class Imatrix(Scoring, tag="imatrix"):
    """`claimed_chunks` is what the log says was saved, and `saved` is what was read from the file."""

    name = "imatrix"
    saves_as_it_goes = True
    scored_share = 1.0

    path: str | None = None
    claimed_chunks: int | None = None
    saved: f.ImatrixRead | None = None
    experts_seen: list[float] = field(default_factory=list)
    saved_at: list[int] = field(default_factory=list)  # by the job's count of chunks
    resumed: f.Resumed | None = None
    moved: f.OutputMoved | None = None

    @property
    def _carried_over(self) -> int:
        """The chunks of the runs before, with which a resumed job's count begins."""
        return self.resumed.chunks if self.resumed else 0

    def take_command(self, invocation: Invocation) -> None:
        if len(invocation.outputs) == 1:
            self.path = invocation.outputs[0]

    def take_event(self, step: StepAccess, found: e.Found, now: float | None) -> None:
        match found.event:
            case e.Saved(chunks, path):
                self.claimed_chunks = chunks
                self._note_save((chunks or 0) - round(self._inherited_chunks(step)))
                is_extra_copy = ".at_" in file_name(path)
                if not self.path and not is_extra_copy:
                    self.path = one_line(path, 1024)
            case e.Chunk() as chunk if self.resumed:
                self.score(step, carrying_on.whole_chunk(chunk, self.resumed), found, now)
            case e.Result() as result if self.resumed:
                own_chunks = (step.progress.total or step.progress.done or 0) - self._carried_over
                super().take_event(
                    step, replace(found, event=carrying_on.whole_result(result, own_chunks, self.resumed)), now
                )
            case _:
                super().take_event(step, found, now)

    def announce(self, step: StepAccess, work: e.WorkBegan, now: float | None) -> None:
        super().announce(step, replace(work, total=work.total and work.total + self._carried_over), now)
        if self.resumed:
            step.progress.done = self.resumed.chunks
            for number, ppl in self.resumed.scores:
                self.curve.add(e.Chunk(number, ppl))

    def take_fact(self, step: StepAccess, fact: f.Fact, now: float) -> None:
        match fact:
            case f.ImatrixRead():
                self._save_read(step, fact, now)
            case f.Resumed():
                self.resumed = fact
            case f.OutputMoved():
                self.moved, self.path = fact, self.path if fact.problem else fact.path
            case f.OutputChecked(problem=None) if self.saved and step.exit and not (step.exit.signal or step.exit.code):
                # A record from before saves had stamps keeps the alerts that it was made with.
                thin = self.saved.stamp and thinness(self.saved.experts_seen, self.saved.thinnest)
                step.set_alert("thin_imatrix", thin and f"the imatrix is thin: {thin}", now)

    def _save_read(self, step: StepAccess, fact: f.ImatrixRead, now: float) -> None:
        self.saved = replace(fact, complete=fact.complete * self._chunks_a_count(step))
        if self.claimed_chunks is None:  # its log does not tell of its saves
            self._note_save(int(self.saved.complete - self._inherited_chunks(step)))
        step.output = None  # this save is whole, whatever became of the one before
        self.path = self.path or one_line(fact.path, 1024)
        if fact.experts_seen is not None:
            self.experts_seen = [*self.experts_seen[1 - _MOST_SAVES :], fact.experts_seen]
        if not self.curve.points or self.curve.points[-1].chunk <= self._carried_over:
            self._count_by_saves(step, int(self.saved.complete - self._inherited_chunks(step)), now)

    def _note_save(self, chunk: int) -> None:
        if chunk > (self.saved_at[-1] if self.saved_at else 0):
            self.saved_at = [*self.saved_at[1 - _MOST_SAVES :], chunk]

    def _count_by_saves(self, step: StepAccess, chunks: int, now: float) -> None:
        """With no PPL stream, saves are the only sign of progress. With no log, the total comes from the command."""
        progress = step.progress
        if not progress.announced:
            expected = step.inputs.expected_chunks if step.inputs else None
            limit = step.invocation.chunk_limit if step.invocation else None
            is_surely_the_limit = bool(limit and expected and limit * _ROUGHNESS <= expected)
            total = min(filter(None, (limit, expected)), default=None)
            total = total and total + self._carried_over
            step.count("chunks", None, now)
            progress.is_estimate = not is_surely_the_limit
            progress.total = None if total is None or chunks > total else total
        progress.move_to(min(chunks, progress.total or chunks), now)

    def is_finished_by_timings(self, progress: Progress) -> bool:
        return True  # it may have printed no chunk at all

    def _chunks_a_count(self, step: StepAccess) -> float:
        """Old builds, which print no chunk size, count micro-batches in their files."""
        buffers = step.invocation.buffers if step.invocation else None
        if step.progress.announced and self.chunk_size is None and buffers and buffers.context:
            return min(buffers.micro_batch / buffers.context, 1)
        return 1

    def _inherited_chunks(self, step: StepAccess) -> float:
        """What its file holds that is not in the job's count."""
        if step.inputs is None:
            return 0
        return max((step.inputs.inherited_chunks or 0) * self._chunks_a_count(step) - self._carried_over, 0)

    def _held_chunks(self, step: StepAccess) -> float | None:
        """The chunks of this job's text that its file holds in full."""
        if self.saved is None or (step.output and step.output.problem):
            return None
        return max(self.saved.complete - self._inherited_chunks(step), 0)

    def add_figures(self, shown: StepSnapshot, step: StepAccess, now: float | None) -> StepSnapshot:
        held, done, verdict = self._held_chunks(step), step.progress.done, shown.verdict
        saved = None if held is None else self.saved
        safe_chunks = max(held or 0, self._carried_over) if step.process else self.claimed_chunks
        resume = self._resume(step) if verdict.outcome not in ("running", "succeeded") else Resume()
        saves = Saves(
            path=self.path,
            saved=saved.claimed if saved else self.claimed_chunks,
            complete=saved.complete if saved else None,
            unsaved=None if done is None else max(done - int(safe_chunks or 0), 0),
            resume_command=None if verdict.cause in _NOT_WORTH_RESUMING else resume.command,
            onward=None if verdict.cause in _NOT_WORTH_RESUMING else resume.onward,
            why_not_resumable=None if resume.onward else next(iter(resume.advice), None),
            final_path=self.resumed.final_path if self.resumed else self.saved.path if self.saved else None,
            stamp=saved.stamp if saved else None,
            whole_chunks=resume.chunks,
            is_mid_batch=resume.is_mid_batch or bool(self.resumed and self.resumed.is_mid_batch),
            experts_seen=tuple(self.experts_seen),
            thinnest=tuple((one_line(name, 100), share) for name, share in saved.thinnest) if saved else (),
            experts_by_layer=saved.experts_by_layer if saved else (),
            chunks=tuple(self.saved_at),
        )
        shown = super().add_figures(shown, step, now)._replace(imatrix=saves)
        return shown._replace(ppl=shown.ppl._replace(text_id=self.resumed.text_id)) if self.resumed else shown

    def success(self, step: StepAccess, seconds: float | None) -> str:
        sentences = [super().success(step, seconds)]
        if self.resumed:
            sentences += [f"It went on from chunk {self._carried_over}.", *carrying_on.caveats(self.resumed)]
        if (moved := self.moved) and moved.problem:
            sentences.append(f"The whole imatrix is {self.path}, and could not be named {moved.path}: {moved.problem}.")
        elif moved:
            kept = f", and the partial one is kept as {moved.kept_as}" if moved.kept_as else ""
            sentences.append(f"The whole imatrix is {moved.path}{kept}.")
        return one_line(" ".join(sentences), 2000)

    def advise(self, step: StepAccess, cause: Cause, usual: list[str]) -> list[str]:
        if cause == "output_failed":
            return [*usual, "A failed save also destroys the previous save: --save-frequency keeps copies."]
        chunks = int(self.saved.complete) if self.saved else self.claimed_chunks
        file_is_sound = step.output is None or step.output.problem is None
        if cause == "non_finite" and chunks and self.curve.first_nan is None and file_is_sound:
            return [f"The imatrix saved at chunk {chunks}, before the NaN, is still usable.", *usual]
        return usual

    def resume_advice(self, step: StepAccess, cause: Cause | None) -> list[str]:
        return [] if cause in _NOT_WORTH_RESUMING else list(self._resume(step).advice)

    def _resume(self, step: StepAccess) -> Resume:
        held, invocation, process, total = self._held_chunks(step), step.invocation, step.process, step.progress.total
        if not held or held < 1 or not (self.saved and process and invocation and invocation.resumed):
            return Resume()
        if step.inputs and step.inputs.inherited_chunks is None:
            return Resume(None, ("Its --in-file could not be read, so the chunk to resume from is not known.",))
        whole, limit = int(held), invocation.chunk_limit
        fewest_left = 1 if limit else 2  # the program refuses a text with less than two chunks left in it
        if total is not None and not step.progress.is_estimate and total - whole < fewest_left:
            return Resume(None, (f"{self.saved.path} holds {whole} of {total} chunks: too few are left to resume.",))

        path = self.saved.path
        own, output = whole - self._carried_over, next(numbered_names(path, "resume"))
        onward = Continuation(path, invocation.first_chunk + own, limit - own if limit else None, output)
        command = Launch(
            tuple(invocation.resumed(process.command, onward)), process.environment, process.folder or ""
        ).for_a_shell
        advice = [f"The imatrix holds {whole} complete chunks from this run. Resume with: {command}"]
        if is_mid_batch := held != whole or _is_in_mid_pass(whole, step.progress.per_pass, invocation):
            advice.append("The imatrix was saved mid-batch, so after resuming some sums will be 1 to 3% off.")
        if MASK in command:
            advice.append(f"Replace {MASK} with the real value, which modeltop did not store.")
        return Resume(command, tuple(advice), onward, whole, is_mid_batch)

    @classmethod
    def check_inputs(cls, inspection: Inspection) -> None:
        earlier = [inspection.read("imatrix", path, read_imatrix) for path in inspection.invocation.imatrices]
        inspection.inherited_chunks = None if None in earlier else sum(one.complete for one in earlier if one)

    @classmethod
    def output_size(cls, inspection: Inspection) -> int | None:
        if inspection.model is None:
            return None
        shapes = [tensor.shape for tensor in inspection.model.tensors if len(tensor.shape) > 1]
        # A float for each column of each matrix, and of each expert.
        return sum(4 * shape[0] * (shape[2] if len(shape) > 2 else 1) for shape in shapes)

    @classmethod
    def check_output(cls, file: BinaryIO) -> None:
        require_finite(file, read_imatrix(file).sums)

    @classmethod
    def read_save(cls, pid: int, path: str, file: BinaryIO) -> f.ImatrixRead:
        held = read_imatrix(file)
        return f.ImatrixRead(
            pid,
            path,
            held.claimed,
            held.complete,
            held.chunk_size,
            held.experts_seen,
            held.thinnest,
            held.experts_by_layer,
            stamp_of([os.fstat(file.fileno())]),
        )


def _is_in_mid_pass(chunk: int, per_pass: int, invocation: Invocation) -> bool:
    if (buffers := invocation.buffers) is None:
        return False
    takes_several_micro_batches = (buffers.context or _USUAL_CONTEXT) * per_pass > buffers.micro_batch
    return takes_several_micro_batches and chunk % per_pass != 0
