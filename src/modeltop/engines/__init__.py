"""One table of patterns for each program whose log is understood."""

from modeltop.engines import ds4, koboldcpp, llama_cpp, ollama, runtime, shell, transformers, vllm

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
