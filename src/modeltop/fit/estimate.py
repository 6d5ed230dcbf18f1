"""Estimates a job's peak memory from a model's header and the command."""

from typing import NamedTuple

from modeltop.core.invocation import Buffers, Invocation
from modeltop.core.units import MIB
from modeltop.gguf.model import Model
from modeltop.tasks import task_named

_PROGRAM = 60 * MIB  # its code, vocabulary and text
_CACHE_BYTES = {"f32": 4, "q8_0": 1.0625, "q5_1": 0.75, "q5_0": 0.6875, "q4_1": 0.625, "q4_0": 0.5625, "iq4_nl": 0.5625}


class Estimate(NamedTuple):
    """`weights` may be mapped, and so dropped under pressure. `rest` may not."""

    weights: int
    rest: int

    @property
    def total(self) -> int:
        """Both together."""
        return self.weights + self.rest


def estimate(invocation: Invocation, model: Model) -> Estimate:
    """The job's peak. Where its engine's buffers are not known, it is only the weights and the program."""
    task, buffers = task_named(invocation.task), invocation.buffers
    if not task.loads_model:  # one tensor at a time, as F32, beside its result
        largest = max((tensor.size for tensor in model.tensors), default=0)
        return Estimate(model.size, _PROGRAM + largest * 3)
    if buffers is None:
        return Estimate(model.size, _PROGRAM)
    number, vocabulary = model.header.number, model.vocabulary or 0
    # With no context given, today's builds shrink it until it fits.
    context = 4096 if buffers.context is None else buffers.context or number("{arch}.context_length") or 4096
    cells, logits, micro_batch = context, vocabulary * 4, min(buffers.micro_batch, context)
    if task.scores_chunks:
        sequences = max(buffers.batch // context, 1)
        in_batch = min(buffers.batch, sequences * context)
        cells, micro_batch = sequences * max(context, 256), min(buffers.micro_batch, in_batch)
        kept = context if context > in_batch else 0  # a chunk of many batches has its logits copied out
        logits = int((in_batch + micro_batch + kept) * task.scored_share * vocabulary * 4)
    width, inner = number("{arch}.embedding_length") or 0, number("{arch}.feed_forward_length") or 0
    # A BLAS build multiplies by an F32 copy of each matrix, and the output's is the largest.
    compute = micro_batch * (4 * width + 3 * inner) * 4 + vocabulary * width * 4
    return Estimate(model.size, _PROGRAM + _kv_cache(buffers, model, cells) + logits + compute)


def _kv_cache(buffers: Buffers, model: Model, cells: int) -> int:
    number = model.header.number
    heads = number("{arch}.attention.head_count") or 1
    head_size = number("{arch}.attention.key_length") or (number("{arch}.embedding_length") or 0) // heads
    width = head_size * (number("{arch}.attention.head_count_kv") or heads)
    key, value = (_CACHE_BYTES.get(kind or "", 2) for kind in buffers.cache_types)
    if rank := number("{arch}.attention.kv_lora_rank"):  # MLA keeps one small latent, and no values
        width, value = rank + (number("{arch}.rope.dimension_count") or 0), 0
    return int(cells * (number("{arch}.block_count") or 0) * width * (key + value))
