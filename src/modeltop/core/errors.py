"""The one error that is shown to users, as a single line."""

OWN_FAILURE = 125  # the exit status where modeltop has failed, and not the job


class UserError(Exception):
    """An error whose text names the cause. `status` overrides the command's usual exit status for errors."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def reason(error: OSError) -> str:
    """The system's words for an error, to continue a sentence with."""
    return (error.strerror or str(error)).lower()


def describe_fault(error: Exception) -> str:
    """An error that was not expected, for the user."""
    if isinstance(error, ImportError):
        return f"a part of modeltop cannot be loaded, as happens during a reinstall or when memory is short: {error}"
    if isinstance(error, RuntimeError) and "start new thread" in str(error):
        return "modeltop cannot start a thread: memory or processes may be limited (see `ulimit -a`)"
    return f"internal error: {error!r} (MODELTOP_DEBUG=1 shows where)"
