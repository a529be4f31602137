"""One tree of errors. Codes are stable, and messages are not."""

from __future__ import annotations

from typing import ClassVar, Literal

Outcome = Literal["not_applied", "unknown", "applied"]

_BY_CODE: dict[str, type[Error]] = {}


class Error(Exception):
    """The root of the tree.

    `outcome` says what became of the call's command, and `index` is its place, where known.
    """

    code: str = "error"
    _usual_outcome: ClassVar[Outcome] = "not_applied"

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code is not None:
            cls.code = code
            _BY_CODE[code] = cls

    def __init__(
        self, message: str, outcome: Outcome | None = None, index: int | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.outcome: Outcome = outcome or self._usual_outcome
        self.index = index

    def __str__(self) -> str:
        doubt = "; the command may or may not be applied" if self.outcome == "unknown" else ""
        return f"{self.message}{doubt} ({self.code})"

    def for_call(self, outcome: Outcome = "not_applied", index: int | None = None) -> Error:
        """A copy for one caller, since an exception gathers the tracebacks of all who raise it."""
        copy = from_code(self.code, self.message, outcome, self.index if index is None else index)
        copy.__cause__ = self.__cause__
        return copy


def from_code(
    code: str, message: str, outcome: Outcome | None = None, index: int | None = None
) -> Error:
    """The error for a code. One that is newer than this SDK gives a plain Error."""
    error = _BY_CODE.get(code, Error)(message, outcome, index)
    error.code = code
    return error


class Unavailable(Error):
    """The call ran out of time. The SDK has already retried, and the client is still usable."""


class Unreachable(Unavailable, code="unreachable"):
    """No daemon answered on the socket."""


class NoLeader(Unavailable, code="no_leader"):
    """The node has no leader."""


class Busy(Unavailable, code="busy"):
    """The daemon is overloaded, or its disk is nearly full."""


class Timeout(Unavailable, code="timeout"):
    """No answer came in time."""


class ShuttingDown(Unavailable, code="shutting_down"):
    """The daemon is stopping."""


class SessionExpired(Unavailable, code="session_expired"):
    """The cluster forgot this client while one of its commands was in doubt."""


class Rejected(Error):
    """The request was refused, and would be again."""


class BadRequest(Rejected, code="bad_request"):
    """The request is malformed."""


class TooLarge(Rejected, code="too_large"):
    """The request is over a limit."""


class UnsupportedValue(Rejected, code="unsupported_value"):
    """A value cannot be encoded, or decoded, exactly."""


class Fenced(Rejected, code="fenced"):
    """The fence's token no longer holds the lock."""


class KeyMismatch(Rejected, code="key_mismatch"):
    """The idempotency key was first used with other commands."""


class TableFull(Rejected, code="table_full"):
    """The cluster holds as many keys, sessions or locks as it may."""


class UnknownNode(Rejected, code="unknown_node"):
    """No member has that name or ID."""


class LockHeld(Rejected, code="lock_held"):
    """Another owner holds the lock."""


class LockLost(Error, code="lock_lost"):
    """The lock may now be given to another owner."""


class Stopped(Error):
    """The client, replica or stream has ended for good."""


class Closed(Stopped, code="closed"):
    """It was closed."""


class ProtocolError(Stopped, code="protocol_error"):
    """The other end does not speak the protocol."""


class UnsupportedVersion(Stopped, code="unsupported_version"):
    """The daemon does not speak this SDK's version of the protocol."""


class WrongCluster(Stopped, code="wrong_cluster"):
    """The daemon belongs to another cluster than the one that the state came from."""


class WrongApp(Stopped, code="wrong_app"):
    """The cluster carries a state machine of another name."""


class Compacted(Stopped, code="compacted"):
    """The entries asked for are no longer in the log."""


class AheadOfLog(Stopped, code="ahead_of_log"):
    """The stored index is beyond the end of the cluster's log."""


class UnknownCommand(Stopped, code="unknown_command"):
    """The class has no such command."""


class UnknownType(Stopped, code="unknown_type"):
    """An entry or a snapshot holds a type that this code lacks."""


class BadSnapshot(Stopped, code="bad_snapshot"):
    """A snapshot is in another format, or does not fit the class."""


class ReplicaFailed(Stopped, code="replica_failed"):
    """The replica met an error that other nodes may not have met."""


class ResultUnavailable(Error, code="result_unavailable"):
    """The command was applied at `index`, but its result is not known here."""

    _usual_outcome = "applied"


class CommandFailed(Error, code="command_failed"):
    """A repeated key's first call raised an exception of a type that is not known here."""

    _usual_outcome = "applied"
