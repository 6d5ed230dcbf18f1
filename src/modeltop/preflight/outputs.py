"""Whether the file that a job left is whole. llama.cpp exits 0 whether it is or not."""

from typing import BinaryIO

from modeltop.gguf.binary import DamagedFile
from modeltop.gguf.header import read_header
from modeltop.gguf.imatrix import read_imatrix
from modeltop.gguf.kld_base import read_kld_base


def problem_with(task: str | None, file: BinaryIO) -> str | None:
    """Continues "The file ..."."""
    try:
        if task == "imatrix":
            read_imatrix(file)
        elif task == "quantize":
            read_header(file).require_whole()
        else:
            read_kld_base(file)
    except DamagedFile as error:
        return str(error)
    return None
