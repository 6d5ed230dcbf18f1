"""Each device has one colour, in the Memory panel and on the tensor map."""

from modeltop.widgets.drawing.ink import GOOD, LOAD, RUN, TEXT, WORK, Ink

_GPU_INKS = (LOAD, WORK, GOOD, TEXT)


def device_ink(gpu: int | None) -> Ink:
    """The colour of the GPU with this number, or for None of the machine's own RAM."""
    return RUN if gpu is None else _GPU_INKS[gpu % len(_GPU_INKS)]
