"""Estimates llama.cpp's peak memory from a model's header and the command."""

from typing import NamedTuple

from modeltop.core.invocation import Invocation
from modeltop.core.units import MIB
from modeltop.gguf.model import Model

_PROGRAM = 60 * MIB  # its code, vocabulary and text
_CACHE_BYTES = {"f32": 4, "q8_0": 1.0625, "q5_1": 0.75, "q5_0": 0.6875, "q4_1": 0.625, "q4_0": 0.5625, "iq4_nl": 0.5625}


class Estimate(NamedTuple):
    """`weights` may be mapped, and so dropped under pressure. `rest` may not."""

    weights: int
    rest: int

    @property
    def total(self) -> int:
        return self.weights + self.rest


def estimate(invocation: Invocation, model: Model) -> Estimate:
    if invocation.task == "quantize":  # one tensor at a time, as F32, beside its result
        largest = max((tensor.size for tensor in model.tensors), default=0)
        return Estimate(model.size, _PROGRAM + largest * 3)
    if invocation.engine != "llama.cpp":
        return Estimate(model.size, _PROGRAM)
    number, vocabulary = model.header.number, model.vocabulary or 0
    # With no -c, today's builds shrink the context until it fits.
    context = 4096 if invocation.context is None else invocation.context or number("{arch}.context_length") or 4096
    cells, logits, micro_batch = context, vocabulary * 4, min(invocation.micro_batch, context)
    if invocation.task in ("imatrix", "perplexity", "kld"):
        sequences = max(invocation.batch // context, 1)
        in_batch = min(invocation.batch, sequences * context)
        cells, micro_batch = sequences * max(context, 256), min(invocation.micro_batch, in_batch)
        scored = 1 if invocation.task == "imatrix" else 0.5
        kept = context * scored if context > in_batch else 0  # a chunk of many batches has its logits copied out
        logits = int((in_batch * scored + micro_batch * scored + kept) * vocabulary * 4)
    width, inner = number("{arch}.embedding_length") or 0, number("{arch}.feed_forward_length") or 0
    # A BLAS build multiplies by an F32 copy of each matrix, and the output's is the largest.
    compute = micro_batch * (4 * width + 3 * inner) * 4 + vocabulary * width * 4
    return Estimate(model.size, _PROGRAM + _kv_cache(invocation, model, cells) + logits + compute)


def _kv_cache(invocation: Invocation, model: Model, cells: int) -> int:
    number = model.header.number
    heads = number("{arch}.attention.head_count") or 1
    head_size = number("{arch}.attention.key_length") or (number("{arch}.embedding_length") or 0) // heads
    width = head_size * (number("{arch}.attention.head_count_kv") or heads)
    key, value = (_CACHE_BYTES.get(invocation.value(f"-ct{c}", f"--cache-type-{c}") or "", 2) for c in "kv")
    if rank := number("{arch}.attention.kv_lora_rank"):  # MLA keeps one small latent, and no values
        width, value = rank + (number("{arch}.rope.dimension_count") or 0), 0
    return int(cells * (number("{arch}.block_count") or 0) * width * (key + value))
