"""Keeps secrets out of records and reports."""

import re
from collections.abc import Sequence

MASK = "***"

_SECRET_NAME = r"(?:[\w-]{0,40}[-_])?(?:api[-_]?key|token|password|passwd|secret|secret[-_]?key|access[-_]?key)"
_SECRET_FLAG = rf"(?:-hft|--{_SECRET_NAME})"
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s"';&|]+)"""
_MAY_HOLD_SECRET = re.compile("key|token|passw|secret|bearer|hf[t_]|@")
_IS_SECRET_FLAG = re.compile(_SECRET_FLAG, re.IGNORECASE)
_SECRETS = re.compile(
    rf"((?<![\w-]){_SECRET_FLAG}(?:=|\s+)|(?<![\w-]){_SECRET_NAME}=|\bBearer\s+){_VALUE}"
    r"|(://[^/\s:@]{0,256}:)[^/\s]{1,256}(?=@)"
    r"|\bhf_[A-Za-z0-9]{20,}",
    re.IGNORECASE,
)


def mask_secrets(text: str) -> str:
    """The text, with `***` for each key, token and password in it."""
    if not _MAY_HOLD_SECRET.search(text.lower()):
        return text
    return _SECRETS.sub(lambda found: (found[1] or found[2] or "") + MASK, text)


def mask_command(command: Sequence[str]) -> tuple[str, ...]:
    """The command, with `***` for each secret, whether it is a word of its own or part of one."""
    before = ("", *command)
    return tuple(
        MASK if _IS_SECRET_FLAG.fullmatch(previous) else mask_secrets(word)
        for previous, word in zip(before, command, strict=False)
    )
