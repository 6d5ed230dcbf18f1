"""What would make a command fail, as far as headers and file sizes can tell."""

import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, TypeVar

from modeltop.core.errors import reason
from modeltop.core.facts import Finding, Gpu, Host
from modeltop.core.invocation import Invocation
from modeltop.core.units import count_of, size
from modeltop.fit.estimate import Estimate, estimate
from modeltop.gguf.binary import DamagedFile, open_regular
from modeltop.gguf.imatrix import read_imatrix
from modeltop.gguf.kld_base import KldBase, read_kld_base
from modeltop.gguf.model import Model, read_model, shards

T = TypeVar("T")

_NEEDS_IMATRIX = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "IQ3_XXS", "Q2_K_S")
_TYPES = (
    *_NEEDS_IMATRIX, "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K",
    "Q4_K_S", "Q4_K_M", "Q5_K", "Q5_K_S", "Q5_K_M", "Q6_K", "IQ3_XS", "IQ3_S", "IQ3_M", "IQ4_NL", "IQ4_XS",
)  # fmt: skip
_TYPE_NUMBERS = {"19": "IQ2_XXS", "20": "IQ2_XS", "21": "Q2_K_S", "23": "IQ3_XXS", "24": "IQ1_S", "28": "IQ2_S",
                 "29": "IQ2_M", "31": "IQ1_M"}  # fmt: skip
_QUANTIZED_WEIGHTS = re.compile(r"blk\.(\d+)\.(attn_(q|k|v|qkv|output)|ffn_(up|down|gate)(_exps|_shexp)?)\.weight")
_BYTES_A_TOKEN = 4.5


@dataclass
class Room:
    """What a job could take. `gpu` is the free memory of the discrete cards."""

    host: int
    swap: int = 0
    gpu: int = 0

    @classmethod
    def of(cls, host: Host, cards: Sequence[Gpu], held: int = 0) -> "Room":
        """What the job has taken already counts too: `held` of RAM, and its share of each GPU."""
        shared = sum(gpu.run or 0 for gpu in cards if gpu.unified)
        free = sum(gpu.total - (gpu.used or 0) + (gpu.run or 0) for gpu in cards if gpu.total and not gpu.unified)
        return cls(host.available + held + shared, host.swap_total - host.swap_used, free)


@dataclass
class Preflight:
    """`place` turns a path in the command into one that we can open, or None."""

    invocation: Invocation
    place: Callable[[str], str | None]
    room: Room | None = None
    findings: list[Finding] = field(default_factory=list)
    model: Model | None = None
    memory: Estimate | None = None
    inherited_chunks: float | None = 0.0
    text_id: str | None = None
    _text_size: int | None = None

    def run(self) -> "Preflight":
        self._model()
        if self.invocation.engine in ("llama.cpp", "ds4"):
            self._text()
            self._other_inputs()
            self.findings += self._output()
        if self.model and self.invocation.engine:
            self.memory = estimate(self.invocation, self.model)
            self.findings += self._fit(self.memory)
        return self

    def _fail(self, cause: str, text: str) -> None:
        self.findings.append(Finding(text, cause))

    def _read(self, what: str, path: str, reader: Callable[[BinaryIO], T]) -> T | None:
        if (located := self.place(path)) is None:
            return None
        try:
            with open_regular(located) as file:
                return reader(file)
        except OSError as error:
            self._fail("missing_file", f"the {what} {path} cannot be opened: {reason(error)}")
        except DamagedFile as error:
            self._fail("bad_input_file", f"the {what} {path} {error}")
        return None

    def _model(self) -> None:
        path, engine = self.invocation.model, self.invocation.engine
        if path is None or (located := self.place(path)) is None:
            return None
        if engine not in ("llama.cpp", "ds4") and not (path.endswith(".gguf") and (engine or os.path.exists(located))):
            return None
        if self.invocation.has("-hf", "--hf-repo", "-mu", "--model-url") and not os.path.exists(located):
            return None  # it is going to be downloaded
        if self.invocation.task == "bench" and "," in path:
            return None  # a list of models
        every = shards(located)
        if missing := [shard for shard in every if not os.path.exists(shard)]:
            if len(missing) == len(every):
                return self._fail("missing_file", f"the model {path} does not exist")
            lacking = f"{count_of(len(missing), 'shard')} of {len(every)}"
            return self._fail("missing_file", f"the model lacks {lacking}, such as {os.path.basename(missing[0])}")
        if located != every[0]:
            self._fail("bad_arguments", f"the model must be given by its first shard, {os.path.basename(every[0])}")
        try:
            model = read_model(located)
            if model.header.metadata.get("general.type") == "imatrix":
                raise DamagedFile("is an imatrix, not a model")
            self.model = model
        except OSError as error:
            self._fail("missing_file", f"the model {path} cannot be opened: {reason(error)}")
        except DamagedFile as error:
            self._fail(
                "bad_model_file",
                f"the model {path if len(every) == 1 else os.path.basename(error.filename or '')} {error}",
            )
        return None

    def _text(self) -> None:
        invocation, path = self.invocation, self.invocation.text
        if path is None:
            if (
                invocation.scores_chunks
                and invocation.task != "kld"
                and not invocation.in_files
                and not invocation.has("-p", "-bf")
            ):
                self._fail("too_few_tokens", "no text is given: name one with -f")
            return
        located = self.place(path)
        if (
            located is None
            or path.startswith(("/dev/", "/proc/"))
            or (os.path.exists(located) and not os.path.isfile(located))
        ):
            if located and os.path.isdir(located):
                self._fail("missing_file", f"the text {path} is a folder")
            return  # a pipe is the job's to read
        if (read := self._read("text", path, lambda file: (file.read(2**20), file.seek(0, os.SEEK_END)))) is None:
            return
        start, self._text_size = read
        vocabulary = self.model and self.model.vocabulary
        self.text_id = f"{zlib.crc32(start):08x}-{self._text_size}-{invocation.first_chunk}-{vocabulary}"
        if (
            invocation.engine != "llama.cpp"
            or invocation.task not in ("imatrix", "perplexity")
            or not invocation.context
        ):
            return
        if invocation.task == "perplexity" and not invocation.scores_chunks:
            return
        needed = (2 + invocation.first_chunk) * invocation.context
        told = f"the text {path} has {size(self._text_size)}, and {needed} tokens are needed"
        # A token is about 4 bytes of ordinary text. Only a tiny vocabulary gets down to 1.
        least = 2 if (vocabulary or 0) > 10_000 and start.isascii() else 1
        if self._text_size < needed * least:
            self._fail("too_few_tokens", told)
        elif self._text_size < needed * _BYTES_A_TOKEN and least > 1:
            self.findings.append(Finding(f"{told}: that may be too short"))

    def _other_inputs(self) -> None:
        invocation = self.invocation
        if invocation.task == "imatrix":
            held = [self._read("imatrix", path, read_imatrix) for path in invocation.in_files]
            self.inherited_chunks = None if None in held else sum(one.complete for one in held if one)
        elif invocation.task == "kld" and invocation.kld_base:
            base = self._read("KLD base", invocation.kld_base, read_kld_base)
            if base and self.model and self.model.vocabulary not in (None, base.vocabulary):
                self._fail("bad_input_file", f"the KLD base {invocation.kld_base} is for another vocabulary")
        elif invocation.task == "quantize":
            self._quantize_arguments()
            self._imatrix_for_quantize()

    def _quantize_arguments(self) -> None:
        invocation, kind = self.invocation, self.invocation.quant_type or ""
        # Forks add types, so only a known one that is misspelt is an error.
        if kind not in _TYPES and (meant := [one for one in _TYPES if one.replace("_", "") == kind.replace("_", "")]):
            self._fail("bad_arguments", f"{kind} is not a type: it is spelt {meant[0]}")
        paths = [self.place(path) for path in (invocation.model, *invocation.outputs) if path]
        if len(paths) == 2 and len({os.path.realpath(path or str(n)) for n, path in enumerate(paths)}) == 1:
            self._fail("bad_arguments", "the input and the output are the same file")

    def _imatrix_for_quantize(self) -> None:
        kind = _TYPE_NUMBERS.get(self.invocation.quant_type or "", self.invocation.quant_type)
        needed = kind in _NEEDS_IMATRIX and not self.invocation.has("--dry-run")
        if (path := self.invocation.value("--imatrix")) is None:
            if needed:
                self._fail("missing_imatrix", f"{kind} needs an imatrix: pass one with --imatrix")
            return
        if (imatrix := self._read("imatrix", path, read_imatrix)) is None or self.model is None:
            return
        for tensor in self.model.tensors:
            if tensor.shape and imatrix.widths.get(tensor.name, tensor.shape[0]) != tensor.shape[0]:
                self._fail("bad_input_file", f"the imatrix {path} is for another model: {tensor.name} differs")
                return
        lacking = [
            t.name for t in self.model.tensors if _QUANTIZED_WEIGHTS.fullmatch(t.name) and t.name not in imatrix.counts
        ]
        if lacking:
            # The command may give just those tensors another type.
            fatal = needed and not self.invocation.has(
                "--tensor-type", "--tensor-type-file", "--custom-q", "--prune-layers"
            )
            text = f"the imatrix {path} lacks {count_of(len(lacking), 'tensor')}, such as {lacking[0]}"
            self.findings.append(Finding(text, "missing_imatrix" if fatal else None))

    def _output(self) -> Iterator[Finding]:
        outputs = self.invocation.outputs
        if not outputs or (path := self.place(outputs[0])) is None or outputs[0] == os.devnull:
            return
        folder, shown = os.path.dirname(path) or ".", os.path.dirname(outputs[0]) or "."
        if not os.path.isdir(folder):
            yield Finding(f"the output folder {shown} does not exist", "output_failed")
        elif os.path.isdir(path) or outputs[0] == "/dev/full":
            yield Finding(f"the output {outputs[0]} cannot hold a file", "output_failed")
        elif not os.access(path if os.path.exists(path) else folder, os.W_OK):
            yield Finding(f"the output {outputs[0]} cannot be written", "output_failed")
        elif (needed := self._output_size()) and (os.path.isfile(path) or not os.path.exists(path)):
            free = shutil.disk_usage(folder).free + (os.path.getsize(path) if os.path.exists(path) else 0)
            if needed > free:
                text = f"the output needs about {size(needed)}, and {shown} has {size(free)} free"
                yield Finding(text, "output_failed" if needed * 0.8 > free else None)

    def _output_size(self) -> int | None:
        invocation, model = self.invocation, self.model
        if model is None:
            return None
        if invocation.task == "quantize":
            bits = re.search(r"\d+", invocation.quant_type or "")
            named = bits and not (invocation.quant_type or "").isdigit()
            return int(model.parameters * (int(bits[0]) + 0.5 * (int(bits[0]) < 16)) / 8) if bits and named else None
        if invocation.task == "imatrix":
            return sum(4 * t.shape[0] * (t.shape[2:] or (1,))[0] for t in model.tensors if len(t.shape) > 1)
        if not (invocation.context and model.vocabulary and self._text_size):
            return None
        a_token = _BYTES_A_TOKEN if model.vocabulary > 10_000 else 1
        chunks = int(self._text_size / a_token / invocation.context)
        return KldBase(invocation.context, model.vocabulary, min(chunks, invocation.chunk_limit or chunks)).size

    def _fit(self, need: Estimate) -> Iterator[Finding]:
        room, invocation = self.room, self.invocation
        if room is None or invocation.has("--rpc"):
            return
        gpu = 0 if invocation.number("-ngl", "--n-gpu-layers", "--gpu-layers") == 0 else room.gpu
        available = room.host + gpu
        if need.total <= available:
            return
        told = f"it needs about {size(need.total)} of memory, and {size(available)} is available"
        mapped = invocation.engine != "ds4" and invocation.maps_model
        firm = need.rest if mapped else need.total
        if firm > (available + room.swap) * 1.1 and invocation.engine == "llama.cpp":
            yield Finding(told, "out_of_memory")
        elif mapped and firm <= available:
            if invocation.task != "quantize":
                yield Finding(f"{told}: the model is mapped, so it will be slow rather than killed")
        else:
            yield Finding(told)
