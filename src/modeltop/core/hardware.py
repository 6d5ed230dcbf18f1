"""What a GPU's name tells."""

_INTEGRATED = ("GB10", "Thor", "Orin", "Tegra", "Xavier", "8060S", "8050S")


def is_integrated(gpu_name: str) -> bool:
    """Whether it has no memory of its own, and takes the machine's RAM."""
    return any(word in gpu_name for word in _INTEGRATED)
