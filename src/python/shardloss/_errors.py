"""The C library's statuses as exceptions. Every rank of a call raises the same one."""


class Error(RuntimeError):
    """The base of shardloss's exceptions."""

    status: int


class InvalidArgumentError(Error, ValueError):
    """Bad input, or ranks that disagree. Nothing was written."""

    status = 1


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""

    status = 2


class DeviceError(Error):
    """There is no usable device, or it failed."""

    status = 3


class CollectiveError(Error, ConnectionError):
    """The transport failed. Later calls on the same ranks fail at once."""

    status = 4


class DeadlineError(CollectiveError, TimeoutError):
    """A rank did not arrive in time."""

    status = 5


def of_status(status: int) -> type[Error]:
    kinds = InvalidArgumentError, OutOfMemoryError, DeviceError, CollectiveError, DeadlineError
    return next(kind for kind in kinds if kind.status == status)


def as_error(error: Exception) -> Error:
    """What Python or PyTorch raised while a call was prepared, as one of these."""
    if isinstance(error, Error):
        return error
    memory = isinstance(error, MemoryError) or "can't allocate memory" in str(error)
    ours = (OutOfMemoryError if memory else InvalidArgumentError)(str(error))
    ours.__cause__ = error
    return ours
