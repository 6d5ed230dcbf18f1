"""Makes text from a job harmless to show, and keeps secrets out of it."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

MASK = "***"

_ESCAPES = re.compile(
    r"\x1b[\]PX^_k][^\x07\x1b\x9c\n]{0,8192}(?:\x07|\x9c|\x1b\\)?"  # strings: titles, clipboard, tmux passthrough
    r"|(?:\x1b\[|\x9b)[0-?]{0,64}[ -/]{0,4}[@-~]?"
    r"|\x1b[ -/]{0,4}[0-~]?"
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]")
_SURROGATES = re.compile("[\ud800-\udfff]")
_ERASED = re.compile("[^\x08]\x08")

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


def without_escapes(text: str) -> str:
    """Drops escape codes and control characters, and keeps newlines and tabs."""
    if text.isprintable():
        return text
    if (text := _ESCAPES.sub("", text)).isprintable():
        return text
    if "\x08" in text:
        text = _ERASED.sub("", text)
    return _SURROGATES.sub("\ufffd", _CONTROLS.sub("", text))


def one_line(text: str, limit: int = 400) -> str:
    """The text on one harmless line, of `limit` characters at most."""
    text = " ".join(without_escapes(text[: limit * 8]).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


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


def file_name(path: str) -> str:
    """The last part of a path from any platform."""
    return path.rpartition("/")[2].rpartition("\\")[2]


def numbered_names(path: str, word: str) -> Iterator[str]:
    """Such as i.resume1.gguf, i.resume2.gguf and so on for i.gguf. They go on from the number that it has."""
    parts = re.fullmatch(rf"(?s)(.*?)(?:\.{word}(\d{{1,6}}))?(\.gguf|\.dat|)", path)
    assert parts
    return (f"{parts[1]}.{word}{number}{parts[3]}" for number in count(int(parts[2] or 0) + 1))
