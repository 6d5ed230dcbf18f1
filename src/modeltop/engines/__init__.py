"""One table of patterns for each program whose log is understood."""

from functools import cache

from modeltop.engines import ds4, koboldcpp, llama_cpp, ollama, runtime, shell, transformers, vllm
from modeltop.logs.layouts import Layouts

ENGINES = (
    llama_cpp.ENGINE,
    koboldcpp.ENGINE,
    ds4.ENGINE,
    ollama.ENGINE,
    vllm.ENGINE,
    transformers.ENGINE,
    runtime.ENGINE,
    shell.ENGINE,
)


@cache
def known_layouts() -> Layouts:
    """What a scanner needs to read a log with every pattern that there is."""
    return Layouts((one, engine.name if one.shows_engine else None) for engine in ENGINES for one in engine.patterns)
