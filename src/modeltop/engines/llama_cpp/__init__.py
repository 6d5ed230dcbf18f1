"""llama.cpp from 2023 on, and its forks."""

from collections.abc import Collection, Sequence

from modeltop.core.invocation import Change, CommandLine, Invocation
from modeltop.core.names import Cause
from modeltop.engines.base import DryRun, Situation, fewer_layers
from modeltop.engines.ggml import Ggml
from modeltop.engines.llama_cpp import buffers, commands, file_tools, serving
from modeltop.engines.llama_cpp.failures import FAILURES
from modeltop.engines.llama_cpp.fit_params import FitParams
from modeltop.engines.llama_cpp.patterns import PROGRESS
from modeltop.tasks import task_named

_VERBOSITY = ("LLAMA_LOG_VERBOSITY", "LLAMA_ARG_LOG_VERBOSITY")  # renamed in May 2026: builds know one or the other
_VERBOSITY_FLAGS = ("-lv", "--verbosity", "--log-verbosity", "-v", "--verbose", "--log-verbose", "--log-disable")


class LlamaCpp(Ggml):
    """Its tools exit 0 after NaN or a failed save."""

    name = "llama.cpp"
    patterns = (*serving.PATTERNS, *PROGRESS, *FAILURES, *file_tools.PATTERNS)
    programs = (*commands.PROGRAMS, "llama-gguf-split")
    variables = r"(GGML|LLAMA_ARG)_\w+"

    is_anonymous = False
    status_tells_success = False
    runs_one_gguf = True
    starts_programs = False
    closes_loaded_model = True
    can_load_unmapped = True
    fit_tool = FitParams()
    gpu_layers_flag = "-ngl"
    batch_flag = "-ub"

    def read_command(self, line: CommandLine) -> Invocation | None:
        return commands.read_command(line, self.name) or file_tools.read_command(line, self.name)

    def job_variables(self, invocation: Invocation, named: Collection[str]) -> dict[str, str]:
        """Load details are asked of the scoring tools only: at that level an older server logs every prompt."""
        chosen = invocation.line.has(*_VERBOSITY_FLAGS) or any(name.startswith(_VERBOSITY) for name in named)
        return dict.fromkeys(_VERBOSITY, "4") if task_named(invocation.task).scores_chunks and not chosen else {}

    def changed(self, command: Sequence[str], invocation: Invocation, change: Change) -> list[str] | None:
        if change.streams_model or invocation.task == "bench":  # llama-bench has flags of its own
            return None
        return buffers.changed(command, invocation.line, change)

    def dry_run(self, invocation: Invocation) -> DryRun | None:
        arguments = commands.dry_quantize(invocation) if invocation.task == "quantize" else None
        return DryRun("--dry-run", arguments) if arguments else None

    def advise(self, cause: Cause, situation: Situation) -> list[str] | None:
        copying = buffers.what_turns_mapping_off(situation.invocation.line) if situation.invocation else None
        match cause:
            case "out_of_memory" if situation.loaded:
                smaller = "a smaller context with -c, or a smaller batch with -b and -ub"
                return [f"Memory ran out after the weights loaded: use {smaller}."]
            case "out_of_memory" if copying:
                return [
                    f"Leave out {copying}, so that the model uses mmap: the job then runs slowly instead of being killed.",
                    "Use a smaller quant, or close other programs.",
                ]
            case "gpu_out_of_memory" if situation.weights_placed:
                fewer = fewer_layers(situation, "-ngl")
                return [f"The weights fitted, but not the buffers: lower -c or -ub, or {fewer}."]
            case "non_finite" if situation.loaded:
                return [
                    "Run with --check-tensors. If the weights are valid, try -ngl 0, BF16 weights or a newer build."
                ]
        return None
