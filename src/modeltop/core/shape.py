"""What sizes a model's context and compute buffers, as its header tells it."""

from typing import NamedTuple

from modeltop.core.codec import Recorded


class LayerCache(NamedTuple):
    """What one layer keeps: so many numbers of keys and values for each token, and a recurrent state."""

    keys: int = 0
    values: int = 0
    window: int = 0  # the tokens that it looks back over; 0 for all of them
    state: int = 0  # bytes for each sequence


class Shape(Recorded, frozen=True):
    """Where the header leaves the caches in `doubt`, `layers` has the most that they may be, and `least` the least."""

    layers: tuple[LayerCache, ...] = ()
    least: tuple[LayerCache, ...] = ()
    doubt: str | None = None
    trained_context: int = 0
    vocabulary: int = 0
    width: int = 0
    hidden: int = 0  # the widest that a token gets inside a feed-forward part
    heads: int = 0
    head_size: int = 0
