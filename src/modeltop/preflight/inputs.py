"""What would make a command fail, as far as headers and file sizes can tell."""

import os
import shutil
import zlib
from collections.abc import Callable

from modeltop.core.errors import reason
from modeltop.core.invocation import Invocation
from modeltop.core.units import count_of, size
from modeltop.engines import engine_named
from modeltop.fit.estimate import Estimate, estimate
from modeltop.fit.room import Room
from modeltop.gguf.binary import DamagedFile
from modeltop.gguf.model import read_model, shards
from modeltop.tasks import task_named
from modeltop.tasks.inspection import BYTES_A_TOKEN, LARGEST_TOY_VOCABULARY, Inspection

_TEXT_SAMPLE = 2**20


class Preflight(Inspection):
    """The checks that every task shares. With no `room`, it does not ask whether the job fits."""

    def __init__(self, invocation: Invocation, place: Callable[[str], str | None], room: Room | None = None) -> None:
        super().__init__(invocation, place)
        self.room = room
        self.memory: Estimate | None = None
        self._engine, self._task = engine_named(invocation.engine), task_named(invocation.task)

    def run(self) -> "Preflight":
        """Makes every check, and returns itself with the findings."""
        self._check_model()
        if self._engine.runs_one_gguf:
            self._check_text()
            self._task.check_inputs(self)
            self._check_output()
        if self.model and self.invocation.engine:
            self.memory = estimate(self.invocation, self.model)
            self._check_fit(self.memory)
        return self

    def _check_model(self) -> None:
        invocation, path = self.invocation, self.invocation.model
        if path is None or not invocation.model_can_be_checked or (located := self.place(path)) is None:
            return
        if not self._engine.runs_one_gguf and not path.endswith(".gguf"):
            return
        # An unknown program may be about to make the file that it names.
        may_come_later = invocation.downloads_model or invocation.engine is None
        if may_come_later and not os.path.exists(located):
            return
        every = shards(located)
        missing = [shard for shard in every if not os.path.exists(shard)]
        if missing == every:
            self.fail("missing_file", f"the model {path} does not exist")
        elif os.path.isdir(located):
            self.fail("missing_file", f"the model {path} is a folder: name the .gguf file itself")
        elif missing:
            lacking = f"{count_of(len(missing), 'shard')} of {len(every)}"
            self.fail("missing_file", f"the model lacks {lacking}, such as {os.path.basename(missing[0])}")
        else:
            if located != every[0]:
                self.fail("bad_arguments", f"pass the model's first shard instead: {os.path.basename(every[0])}")
            self._read_model(path, located, is_sharded=len(every) > 1)

    def _read_model(self, path: str, located: str, is_sharded: bool) -> None:
        try:
            model = read_model(located)
            if model.is_imatrix:
                raise DamagedFile("is an imatrix, not a model")
            self.model = model
        except OSError as error:
            self.fail("missing_file", f"the model {path} cannot be opened: {reason(error)}")
        except DamagedFile as error:
            at_fault = os.path.basename(error.filename or "") if is_sharded else path
            self.fail("bad_model_file", f"the model {at_fault} {error}")

    def _check_text(self) -> None:
        invocation, path = self.invocation, self.invocation.text
        if invocation.lacks_text:
            self.fail("too_few_tokens", "no text is given: name one with -f")
        if path is None or (located := self.place(path)) is None:
            return
        if os.path.isdir(located):
            self.fail("missing_file", f"the text {path} is a folder")
            return
        if path.startswith(("/dev/", "/proc/")) or (os.path.exists(located) and not os.path.isfile(located)):
            return  # a pipe is the job's to read
        if (read := self.read("text", path, lambda file: (file.read(_TEXT_SAMPLE), file.seek(0, os.SEEK_END)))) is None:
            return
        start, self.text_size = read
        vocabulary = self.model.vocabulary if self.model else None
        self.text_id = f"{zlib.crc32(start):08x}-{self.text_size}-{invocation.first_chunk}-{vocabulary}"
        if needed := invocation.tokens_needed:
            told = f"the text {path} has {size(self.text_size)}, and {needed} tokens are needed"
            has_long_tokens = (vocabulary or 0) > LARGEST_TOY_VOCABULARY and start.isascii()
            if self.text_size < needed * (2 if has_long_tokens else 1):
                self.fail("too_few_tokens", told)
            elif has_long_tokens and self.text_size < needed * BYTES_A_TOKEN:
                self.warn(f"{told}: that may be too short")

    def _check_output(self) -> None:
        outputs = self.invocation.outputs
        if not outputs or (path := self.place(outputs[0])) is None or outputs[0] == os.devnull:
            return
        folder, shown = os.path.dirname(path) or ".", os.path.dirname(outputs[0]) or "."
        if not os.path.isdir(folder):
            self.fail("output_failed", f"the output folder {shown} does not exist")
        elif os.path.isdir(path) or outputs[0] == "/dev/full":
            self.fail("output_failed", f"the output {outputs[0]} is a folder or a full device")
        elif not os.access(path if os.path.exists(path) else folder, os.W_OK):
            self.fail("output_failed", f"the output {outputs[0]} cannot be written")
        elif (needed := self._task.output_size(self)) and (os.path.isfile(path) or not os.path.exists(path)):
            free = shutil.disk_usage(folder).free + (os.path.getsize(path) if os.path.exists(path) else 0)
            text = f"the output needs about {size(needed)}, and {shown} has {size(free)} free"
            if needed * 0.8 > free:
                self.fail("output_failed", text)
            elif needed > free:
                self.warn(text)

    def _check_fit(self, need: Estimate) -> None:
        room, invocation = self.room, self.invocation
        if room is None or invocation.uses_other_machines:
            return
        available = room.host + (room.gpu if invocation.uses_gpu else 0)
        if need.total <= available:
            return
        told = f"it needs about {size(need.total)} of memory, and {size(available)} is available"
        firm = need.rest if invocation.maps_model else need.total
        # Only an estimate that knows the job's buffers is good enough to refuse it.
        if invocation.buffers and firm > (available + room.swap) * 1.1:
            self.fail("out_of_memory", told)
        elif not invocation.maps_model or firm > available:
            self.warn(told)
        elif self._task.loads_model:
            self.warn(f"{told}: the model uses mmap, so the job will run slowly, but will not be killed")
