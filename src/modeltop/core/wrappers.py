"""The programs that only run other programs: shells, `env`, `timeout`, container clients and their like."""

import re
from collections.abc import Sequence

from modeltop.core.text import file_name
from modeltop.core.units import parse_duration

# For each wrapper that can be seen through, the flags whose value is the next word.
_VALUE_FLAGS = {
    "env": {"-u", "--unset"},
    "nice": {"-n", "--adjustment"},
    "nohup": set(),
    "numactl": {"-N", "-m", "-C", "-i", "-p"},
    "stdbuf": {"-i", "-o", "-e"},
    "time": {"-f", "-o"},
    "timeout": {"-s", "--signal", "-k", "--kill-after"},
}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "ash", "busybox", "make"}
_LAUNCHERS = {"sudo", "doas", "su", "runuser", "setsid", "script", "xargs", "flock", "taskset", "ionice", "ssh", "srun"}
_CONTAINER_CLIENTS = {"docker", "podman", "nerdctl", "docker-compose"}
_CONTAINER_VERBS = {"run", "exec", "start", "up"}


def unwrap(command: Sequence[str]) -> tuple[str, ...]:
    """The command behind `env`, `timeout`, `nice` and their like."""
    words = list(command)
    while words and (wrapper := file_name(words[0])) in _VALUE_FLAGS:
        del words[0]
        while words and (words[0].startswith("-") or re.match(r"\w+=", words[0])):
            del words[: 2 if words[0] in _VALUE_FLAGS[wrapper] else 1]
        if wrapper == "timeout":
            del words[:1]
    return tuple(words or command)


def is_wrapper(command: Sequence[str]) -> bool:
    """Whether this only runs other programs."""
    name = file_name(command[0]).lstrip("-") if command else ""
    return (
        name in _SHELLS
        or name.endswith(".sh")
        or name in _VALUE_FLAGS
        or name in _LAUNCHERS
        or is_container_client(command)
    )


def timeout_of(command: Sequence[str]) -> float | None:
    """The limit, where this is coreutils' `timeout`."""
    if not command or file_name(command[0]) not in ("timeout", "gtimeout"):
        return None
    words = list(command[1:])
    while words and words[0].startswith("-"):
        del words[: 2 if words[0] in _VALUE_FLAGS["timeout"] else 1]
    try:
        return parse_duration(words[0]) or None
    except (ValueError, IndexError):
        return None


def is_container_client(command: Sequence[str]) -> bool:
    """Whether this asks Docker or its like to run something."""
    return bool(command) and file_name(command[0]) in _CONTAINER_CLIENTS and bool(_CONTAINER_VERBS & set(command[1:]))
