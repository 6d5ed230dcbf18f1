"""The causes of failure, each with the advice that fits a given run. Adding one touches only this table."""

from collections.abc import Callable

from modeltop.analysis.step import Step
from modeltop.core.units import size


def _smaller_context(step: Step) -> str:
    flags = {"ds4": "--ctx", "vllm": "--max-model-len", "ollama": "num_ctx", "koboldcpp": "--contextsize"}
    return flags.get(step.engine or "", "-c")


def _ds4_load_advice(step: Step) -> list[str]:
    advice = [
        "Set DS4_CUDA_WEIGHT_ARENA_CHUNK_MB=256: the default 1792 MiB arenas can waste a fifth or more of memory.",
    ]
    if "repack_skipped" in step.notes:
        advice.append("Use a quant without MXFP4 (type 39) experts, so that the repack runs, or a smaller one.")
    else:
        advice.append("Use a smaller quant, or close other programs.")
    return advice


def _out_of_memory(step: Step) -> list[str]:
    loading = not step.loading.finished
    if step.engine == "ds4" and loading:
        advice = _ds4_load_advice(step)
    elif step.task == "quantize":
        advice = ["Close other programs, or use fewer threads: the largest tensor is held whole, as F32."]
    elif not loading:
        batches = ", or a smaller batch with -b and -ub" if step.engine == "llama.cpp" else ""
        advice = [
            f"The weights fitted, and the rest did not: use a smaller context with {_smaller_context(step)}{batches}."
        ]
    else:
        advice = ["Use a smaller quant, or close other programs."]
        if step.engine == "llama.cpp" and step.invocation and not step.invocation.maps_model:
            advice.insert(0, "Let the model be mapped (no --no-mmap or --mlock): it is then slow rather than killed.")
    if step.deaths or (step.exit and step.exit.signal == "SIGKILL"):
        advice.append("`modeltop run --min-free 2G` stops such a job before the machine runs out.")
    return advice


def _gpu_out_of_memory(step: Step) -> list[str]:
    if step.engine == "ds4":
        return _ds4_load_advice(step) if not step.loading.finished else ["Use a smaller --ctx."]
    if step.engine == "vllm":
        return ["Use a quantized model, a lower --max-num-seqs, or more GPUs with --tensor-parallel-size."]
    if step.engine in (None, "transformers"):
        return ['Use a smaller batch or dtype, or load with device_map="auto".']
    layers = {"ollama": "num_gpu", "koboldcpp": "--gpulayers"}.get(step.engine or "", "-ngl")
    fewer = (
        f"put fewer {f'than {step.model.layers_offloaded} ' if step.model.layers_offloaded else ''}layers on the GPU"
    )
    if step.loading.finished or step.loading.dots:
        batch = " or -ub" if step.engine == "llama.cpp" else ""
        return [
            f"The weights fitted, but not the buffers: lower {_smaller_context(step)}{batch}, or {fewer} ({layers})."
        ]
    return [f"Use a smaller quant, or {fewer} ({layers})."]


def _non_finite(step: Step) -> list[str]:
    if step.engine != "llama.cpp" or step.task == "quantize" or not step.loading.finished:
        return []
    advice = ["Run with --check-tensors. If the weights are sound, try -ngl 0, BF16 weights or a newer build."]
    chunks = int(step.saved.complete) if step.saved else step.claimed_chunks
    if chunks and step.curve.first_nan is None:
        advice.insert(0, f"The imatrix saved at chunk {chunks}, before the NaN, is still usable.")
    return advice


def _output_failed(step: Step) -> list[str]:
    advice = ["See that the output's folder exists and can be written, and that its disk has room."]
    if step.task == "imatrix":
        advice.append("A failed save also destroys the one before it: --save-frequency keeps copies.")
    elif step.task == "quantize" and step.quantizing.written:
        advice = [
            f"The disk probably filled, after {size(step.quantizing.written)}: make room, and delete the partial file."
        ]
    return advice


def _crash(step: Step) -> list[str]:
    signals = {death.signal for death, _ in step.deaths} | {step.exit and step.exit.signal}
    if "SIGILL" in signals:
        return ["The program was built for another CPU: build it on this machine."]
    if "SIGBUS" in signals:
        return ["A mapped file may have been cut short or become unreadable: check the model, or try --no-mmap."]
    return ["Try a newer build. If it still crashes, report it upstream with this text."]


def _always(*advice: str) -> Callable[[Step], list[str]]:
    return lambda step: list(advice)


CAUSES: dict[str, Callable[[Step], list[str]]] = {
    "out_of_memory": _out_of_memory,
    "gpu_out_of_memory": _gpu_out_of_memory,
    "killed": _always("`journalctl -k` or `dmesg` shows whether the kernel ran out of memory."),
    "non_finite": _non_finite,
    "bad_model_file": _always("`modeltop check -- CMD` tests a model without loading it."),
    "bad_input_file": _always(),
    "missing_file": _always("Check the path: a relative one starts from the job's own folder."),
    "unsupported_model": _always(),
    "too_few_tokens": _always("Use a longer text or a smaller -c: it needs two chunks."),
    "missing_imatrix": _always(
        "Make one with llama-imatrix and pass it with --imatrix, or give the tensor more bits with --tensor-type."
    ),
    "output_failed": _output_failed,
    "bad_arguments": _always(),
    "timeout": _always(),
    "crash": _crash,
    "error": _always(),
}
