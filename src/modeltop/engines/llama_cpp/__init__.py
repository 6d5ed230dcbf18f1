"""llama.cpp."""

from modeltop.engines.llama_cpp.patterns import ENGINE

__all__ = ["ENGINE"]
