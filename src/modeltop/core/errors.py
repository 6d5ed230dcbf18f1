"""The one error that is shown to users, as a single line."""


class UserError(Exception):
    """An error whose text names the cause. `status` overrides the command's usual exit status for errors."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def reason(error: OSError) -> str:
    """The system's words for an error, to continue a sentence with."""
    return (error.strerror or str(error)).lower()
