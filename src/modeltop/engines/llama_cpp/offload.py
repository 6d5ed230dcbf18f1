"""The flags that decide which device holds which tensor."""

import re

from modeltop.core.invocation import CommandLine, Offload

_EVERY_LAYER = 9999
_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"


def read_offload(line: CommandLine) -> Offload:
    """What the command asks for."""
    mode = line.value("-sm", "--split-mode", variable="LLAMA_ARG_SPLIT_MODE")
    shares = line.value("-ts", "--tensor-split", variable="LLAMA_ARG_TENSOR_SPLIT") or ""
    devices = line.value("-dev", "--device", variable="LLAMA_ARG_DEVICE")
    main_gpu = line.number("-mg", "--main-gpu", variable="LLAMA_ARG_MAIN_GPU") or 0
    return Offload(
        layers=_layers(line),
        split=tuple(map(float, re.findall(r"\d{1,9}(?:\.\d*)?|\.\d+", shares))),
        devices=None if devices in (None, "auto") else tuple(re.findall(r"(?!none$)\b\w[^,/]*", devices or "")),
        only_gpu=main_gpu if mode == "none" else None,
        by_rows=mode in ("row", "tensor", "graph"),
        overrides=_overrides(line),
    )


def _layers(line: CommandLine) -> int | None:
    flags, variable = ("-ngl", "--n-gpu-layers", "--gpu-layers"), "LLAMA_ARG_N_GPU_LAYERS"
    number = line.number(*flags, variable=variable)
    if line.value(*flags, variable=variable) == "all" or (number or 0) < -1:
        return _EVERY_LAYER
    return None if number == -1 else number


def _overrides(line: CommandLine) -> tuple[tuple[str, str], ...]:
    """The variables are read before the flags, and the flags from left to right."""
    variables = line.environment
    given = [
        ("-ot", variables.get("LLAMA_ARG_OVERRIDE_TENSOR", "")),
        ("-cmoe" if variables.get("LLAMA_ARG_CPU_MOE") in ("1", "true", "on", "enabled") else "", ""),
        ("-ncmoe", variables.get("LLAMA_ARG_N_CPU_MOE", "")),
        *zip(line.arguments, (*line.arguments[1:], ""), strict=False),
    ]
    overrides: list[tuple[str, str]] = []
    for flag, value in given:
        if flag in ("-ot", "--override-tensor"):
            overrides += re.findall(r"([^,=]+)=([^,]+)", value)
        elif flag in ("-cmoe", "--cpu-moe"):
            overrides.append((_EXPERTS, "CPU"))
        elif flag in ("-ncmoe", "--n-cpu-moe") and re.fullmatch(r"[1-9]\d{0,3}", value):
            layers = "|".join(map(str, range(int(value))))
            overrides.append((rf"blk\.({layers}){_EXPERTS}", "CPU"))
    return tuple(overrides)
