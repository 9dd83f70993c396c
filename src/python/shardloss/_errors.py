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


class CollectiveError(Error):
    """The transport failed. Later calls on the same ranks fail at once."""

    status = 4


class DeadlineError(CollectiveError, TimeoutError):
    """A rank did not arrive in time."""

    status = 5


BY_STATUS = {
    kind.status: kind
    for kind in (
        InvalidArgumentError,
        OutOfMemoryError,
        DeviceError,
        CollectiveError,
        DeadlineError,
    )
}
