"""Reads a command line: which program it is, and what it takes and makes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from modeltop.core.text import file_name
from modeltop.core.units import parse_duration

_LLAMA_TASKS = {
    "imatrix": "imatrix",
    "perplexity": "perplexity",
    "quantize": "quantize",
    "server": "serve",
    "serve": "serve",
    "cli": "generate",
    "main": "generate",
    "completion": "generate",
    "run": "generate",
    "simple": "generate",
    "mtmd-cli": "generate",
    "bench": "bench",
    "batched-bench": "bench",
    "sweep-bench": "bench",
    "embedding": None,
}
_DS4_TASKS = {"ds4": "generate", "ds4-server": "serve", "ds4-bench": "bench", "ds4-eval": None}
_HELP = {"-h", "--help", "--usage", "--version", "--list-devices", "--completion-bash", "--license", "--cache-list"}
_QUANTIZE_VALUE_FLAGS = {
    "--imatrix", "--include-weights", "--exclude-weights", "--output-tensor-type", "--token-embedding-type",
    "--tensor-type", "--tensor-type-file", "--prune-layers", "--override-kv", "--custom-q", "--repack-pattern",
}  # fmt: skip
_WRAPPER_VALUE_FLAGS = {
    "env": {"-u", "--unset"},
    "nice": {"-n", "--adjustment"},
    "nohup": set(),
    "numactl": {"-N", "-m", "-C", "-i", "-p"},
    "stdbuf": {"-i", "-o", "-e"},
    "time": {"-f", "-o"},
    "timeout": {"-s", "--signal", "-k", "--kill-after"},
}
_KEPT_VARIABLES = re.compile(
    r"(CUDA|HIP|ROCR|GGML_VK)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|HSA_OVERRIDE_GFX_VERSION|ONEAPI_DEVICE_SELECTOR"
    r"|(DY)?LD_LIBRARY_PATH|OMP_NUM_THREADS|(GGML|DS4|LLAMA_ARG)_(?!.*(KEY|TOKEN$|SECRET|PASSWORD|URL))\w+"
)
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "ash", "busybox", "make"}
_LAUNCHERS = {"sudo", "doas", "su", "runuser", "setsid", "script", "xargs", "flock", "taskset", "ionice", "ssh", "srun"}
MODEL_SUFFIXES = (".gguf", ".safetensors")


@dataclass(frozen=True)
class Invocation:
    """`engine` is None for a program that is not known by its name."""

    program: str
    arguments: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    engine: str | None = None
    task: str | None = None

    def has(self, *flags: str) -> bool:
        return any(word in flags for word in self.arguments)

    def values(self, *flags: str) -> list[str]:
        found = []
        for word, following in zip(self.arguments, (*self.arguments[1:], None), strict=False):
            name, equals, value = word.partition("=")
            if name in flags and (equals or following is not None):
                found.append(value if equals else following or "")
        return found

    def value(self, *flags: str, variable: str = "") -> str | None:
        return next(reversed(self.values(*flags)), None) or self.environment.get(variable)

    def number(self, *flags: str, variable: str = "") -> int | None:
        value = self.value(*flags, variable=variable) or ""
        return int(value) if re.fullmatch(r"-?\d{1,15}", value) else None

    @property
    def asks_for_help(self) -> bool:
        return self.has(*_HELP)

    @property
    def model(self) -> str | None:
        if self.task == "quantize":
            return next(iter(self._positionals), None)
        if self.engine is None:
            return self.value("--model") or next((w for w in self.arguments if w.endswith(MODEL_SUFFIXES)), None)
        named = self.value("-m", "--model", variable="LLAMA_ARG_MODEL")
        return named or ("ds4flash.gguf" if self.engine == "ds4" else None)

    @property
    def text(self) -> str | None:
        return self.value("-f", "--file", "--imatrix-dataset", "--perplexity-file")

    @property
    def in_files(self) -> list[str]:
        return [path for value in self.values("--in-file") for path in value.split(",")]

    @property
    def first_chunk(self) -> int:
        return max(self.number("--chunk", "--from-chunk") or 0, 0)

    @property
    def chunk_limit(self) -> int | None:
        limit = self.number("--chunks")
        return limit if limit and limit > 0 else None

    @property
    def context(self) -> int | None:
        """0 means the model's training length."""
        given = self.number("-c", "--ctx-size", "--ctx", variable="LLAMA_ARG_CTX_SIZE")
        return 512 if given is None and self.task in ("imatrix", "perplexity", "kld") else given

    @property
    def batch(self) -> int:
        return max(self.number("-b", "--batch-size", variable="LLAMA_ARG_BATCH") or 2048, 1)

    @property
    def micro_batch(self) -> int:
        return min(self.batch, max(self.number("-ub", "--ubatch-size", variable="LLAMA_ARG_UBATCH") or 512, 1))

    @property
    def maps_model(self) -> bool:
        mode = self.value("--load-mode") or "auto"
        return not self.has("--no-mmap", "--direct-io", "-dio", "--mlock") and mode in ("auto", "mmap")

    @property
    def scores_chunks(self) -> bool:
        """False for llama-perplexity's other tests, which print no PPL stream."""
        others = ("--hellaswag", "--winogrande", "--multiple-choice", "--no-ppl", "--show-statistics")
        return self.engine == "llama.cpp" and self.task in ("imatrix", "perplexity", "kld") and not self.has(*others)

    @property
    def kld_base(self) -> str | None:
        return self.value("--kl-divergence-base", "--save-all-logits")

    @property
    def quant_type(self) -> str | None:
        return next((word.upper() for word in self._positionals[1:3] if _is_quant_type(word)), None)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The file that the job must leave. Where builds differ in its default name, one of several."""
        if self.engine != "llama.cpp" or self.has("--dry-run", "--show-statistics"):
            return ()
        if self.task == "imatrix":
            named = self.value("-o", "--output", "--output-file")
            return (named,) if named else ("imatrix.gguf", "imatrix.dat")
        if self.task == "perplexity" and self.kld_base and self.scores_chunks:
            return (self.kld_base,)
        if self.task == "quantize" and len(words := self._positionals) >= 2:
            if not _is_quant_type(words[1]):
                return (words[1],)
            return (f"{words[0].removesuffix(file_name(words[0]))}ggml-model-{words[1].upper()}.gguf",)
        return ()

    @property
    def _positionals(self) -> list[str]:
        words = list(self.arguments)
        while words and words[0].startswith("-"):
            del words[: 2 if words[0] in _QUANTIZE_VALUE_FLAGS or words[0].endswith("-type") else 1]
        return words


def _is_quant_type(word: str) -> bool:
    return bool(re.fullmatch(r"(?i)\d+|copy|b?f\d\d|(?:[it]?q|mxfp|nvfp)\d\w*", word))


def identify(command: Sequence[str], environment: Mapping[str, str] | None = None) -> Invocation:
    program, arguments = _program(command)
    engine, task = None, None
    tool = re.sub(r"^(ik[-_])?llama-", "", program)
    if program == "llama" and arguments and arguments[0] in _LLAMA_TASKS:
        engine, task, arguments = "llama.cpp", _LLAMA_TASKS[arguments[0]], arguments[1:]
    elif tool in _LLAMA_TASKS and (tool != program or any(word.endswith(".gguf") for word in arguments)):
        engine, task = "llama.cpp", _LLAMA_TASKS[tool]
    elif program in _DS4_TASKS:
        engine, task = "ds4", _DS4_TASKS[program]
        task = "imatrix" if "--imatrix-out" in arguments else "perplexity" if "--perplexity-file" in arguments else task
    elif program == "ollama" and arguments[:1] in (("serve",), ("start",), ("runner",)):
        engine, task = "ollama", "serve"
    elif (program == "vllm" and arguments[:1] == ("serve",)) or program.startswith("vllm.entrypoints"):
        engine, task = "vllm", "serve"
    elif program.startswith("koboldcpp"):
        engine, task = "koboldcpp", "serve"
    if task == "perplexity" and "--kl-divergence" in arguments:
        task = "kld"
    return Invocation(program, arguments, environment or {}, engine, task)


def _program(command: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The program's name, looking through a Python interpreter to its script or module."""
    name = file_name(command[0]).removesuffix(".exe") if command else ""
    if re.fullmatch(r"(?i)python[\d.]*", name) and "-c" not in command[1:3]:
        for index, word in enumerate(command[1:], 1):
            if not word.startswith("-"):
                return file_name(word), tuple(command[index + 1 :])
    return name, tuple(command[1:])


def unwrap(command: Sequence[str]) -> tuple[str, ...]:
    """The command behind `env`, `timeout`, `nice` and their like."""
    words = list(command)
    while words and (wrapper := file_name(words[0])) in _WRAPPER_VALUE_FLAGS:
        del words[0]
        while words and (words[0].startswith("-") or re.match(r"\w+=", words[0])):
            del words[: 2 if words[0] in _WRAPPER_VALUE_FLAGS[wrapper] else 1]
        if wrapper == "timeout":
            del words[:1]
    return tuple(words or command)


def is_wrapper(command: Sequence[str]) -> bool:
    """Whether this only runs other programs."""
    name = file_name(command[0]).lstrip("-") if command else ""
    return (
        name in SHELLS
        or name.endswith(".sh")
        or name in _WRAPPER_VALUE_FLAGS
        or name in _LAUNCHERS
        or is_container_client(command)
    )


def timeout_of(command: Sequence[str]) -> float | None:
    """The limit, where this is coreutils' `timeout`."""
    if not command or file_name(command[0]) not in ("timeout", "gtimeout"):
        return None
    words = list(command[1:])
    while words and words[0].startswith("-"):
        del words[: 2 if words[0] in _WRAPPER_VALUE_FLAGS["timeout"] else 1]
    try:
        return parse_duration(words[0]) or None
    except (ValueError, IndexError):
        return None


def is_container_client(command: Sequence[str]) -> bool:
    engines, verbs = ("docker", "podman", "nerdctl", "docker-compose"), {"run", "exec", "start", "up"}
    return bool(command) and file_name(command[0]) in engines and bool(verbs & set(command[1:]))


def kept_variables(environment: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The few that choose devices and libraries. The rest may hold secrets, and is never stored."""
    return {name: value for name, value in environment if _KEPT_VARIABLES.fullmatch(name)}
