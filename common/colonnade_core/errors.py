"""Every failure that Colonnade reports on purpose."""


class ColonnadeError(Exception):
    """A failure whose message names the cause, the place and the fix.

    The message is for the node that raised it and may quote cells, IDs and paths. Other nodes are
    told `public` at most; where that is None they learn only that this node stopped the job.
    """

    def __init__(self, message: str, *, public: str | None = None) -> None:
        super().__init__(message)
        self.public = public


class InputError(ColonnadeError, ValueError):
    """The data or the settings cannot be used as they are."""


class PolicyError(ColonnadeError):
    """A holder's policy refuses the job."""


class ProtocolError(ColonnadeError):
    """A peer sent something that the protocol does not allow."""


class NodeError(ColonnadeError):
    """A node cannot be reached, or it failed."""


class CancelledError(ColonnadeError):
    """The job was cancelled."""


def open_input_error(message: str) -> InputError:
    """Return an error that every party may read, as it quotes settings and sizes alone."""
    return InputError(message, public=message)


class FarRowError(InputError):
    """A new row lies too far outside the training rows to be placed exactly."""

    def __init__(self, row: int) -> None:
        super().__init__(
            f"New row {row + 1}, in ID order, lies too far outside the training data to be placed "
            "exactly. Correct it or leave it out."
        )
        self.row = row  # So that its owner can be told the ID.
