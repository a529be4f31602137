"""Drives a protocol core over a Unix socket with asyncio, and reconnects it for ever."""

from __future__ import annotations

import asyncio
import errno
import logging
import math
import os
import socket
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from ._core import Core, Subscriber
from ._frames import Message
from .errors import Closed, Error, ProtocolError, ReplicaFailed, Unreachable

logger = logging.getLogger("raftsidecar")

DEFAULT_SOCKET = "/run/raftsidecar/raftsidecar.sock"
_FIRST_REDIAL_SECONDS = 0.01
_LAST_REDIAL_SECONDS = 0.25
_QUIET_SECONDS = 2  # an outage as short as a restart is not worth a warning

_CAUSES = {
    errno.ENOENT: "there is no such socket. Start `raftsidecar run`, or set RAFTSIDECAR_SOCKET",
    errno.ECONNREFUSED: "nothing listens there. The daemon has stopped, or it is not a socket",
    errno.EACCES: "permission is denied. Add this user to the daemon's [ipc] group",
    errno.EAGAIN: "the daemon is not accepting connections",
}


@dataclass(frozen=True)
class Settings:
    """What all the links of one client share."""

    path: str
    name: str | None
    timeout: float
    on_error: Callable[[Error], object] | None

    def report(self, error: Error) -> None:
        """Makes a failure in the background known."""
        logger.error("%s", error, exc_info=error.__cause__)
        if self.on_error is not None:
            try:
                self.on_error(error)
            except Exception:
                logger.exception("on_error raised")


class Link(asyncio.BufferedProtocol):
    """One connection at a time. `on_stop` hears of the error that ends it for good."""

    def __init__(
        self,
        settings: Settings,
        on_stop: Callable[[Error], None],
        *,
        cluster: str | None = None,
        subscriber: Subscriber | None = None,
        wants_results: bool = False,
    ) -> None:
        self.settings = settings
        self.loop = asyncio.get_running_loop()
        self.core = Core(
            self.loop.time,
            self._wake,
            name=settings.name,
            cluster=cluster,
            subscriber=subscriber,
            wants_results=wants_results,
        )
        self.core.proposer.on_full = self._flush
        self._on_stop = on_stop
        self._buffer = memoryview(bytearray(256 << 10))
        self._socket: socket.socket | None = None
        self._transport: asyncio.Transport | None = None
        self._lost = asyncio.Event()
        self._flush_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._task = self.loop.create_task(self._dial(), name="raftsidecar link")
        _links.add(self)

    def request(
        self, message: Message, timeout: float | None = None, *, repeat: bool = True
    ) -> asyncio.Future[Message]:
        """The reply to a request that is safe to repeat."""
        future: asyncio.Future[Message] = self.loop.create_future()
        self.core.request(message, future, timeout or self.settings.timeout, repeat=repeat)
        return future

    def check(self) -> None:
        """Raises the error that ended the link, if one has."""
        if self.core.failure:
            raise self.core.failure.for_call()

    def stop(self, error: Error) -> None:
        if self.core.failure:
            return
        self.core.fail(error)
        self._task.cancel()
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()
        self._on_stop(error)

    async def close(self) -> None:
        self.stop(Closed("it was closed"))
        if self in _links:  # else its task belongs to the parent process
            await asyncio.wait([self._task])

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.core.connected()
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._lost.set()

    def pause_writing(self) -> None:
        self.core.blocked = True

    def resume_writing(self) -> None:
        self.core.blocked = False
        self._wake()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        flush_due, self._flush_due = self._flush_due, True  # one follows in any case
        try:
            self.core.receive(self._buffer[:nbytes])
        except Unreachable as error:
            self._hang_up(error.message)
        except ProtocolError as error:
            self.stop(ProtocolError(f"{self.settings.path} is not a daemon's: {error.message}"))
        except Error as error:
            self.stop(error)
        except BaseException as error:
            # Even Ctrl-C may have left entries half applied, so nothing may go on from here.
            failure = ReplicaFailed(f"the client stopped on {error!r}")
            failure.__cause__ = error
            self.stop(failure)
            if not isinstance(error, Exception):
                raise
        if not flush_due:
            self._flush()

    def _hang_up(self, cause: str) -> None:
        if self._transport:
            self._transport.abort()
            self._transport = None
        self.core.disconnected(f"cannot reach the daemon at {self.settings.path}: {cause}")
        self._wake()

    async def _dial(self) -> None:
        delay, warn_at = _FIRST_REDIAL_SECONDS, self.loop.time() + _QUIET_SECONDS
        while True:
            hellos = self.core.hellos
            try:
                await self._converse()
            except (OSError, ValueError) as error:
                self._hang_up(_CAUSES.get(getattr(error, "errno", 0), str(error)))
            if self.core.hellos > hellos:
                delay, warn_at = _FIRST_REDIAL_SECONDS, self.loop.time() + _QUIET_SECONDS
            elif self.loop.time() >= warn_at:
                logger.warning("%s; still trying", self.core.trouble)
                warn_at = self.loop.time() + 60
            await asyncio.sleep(delay)
            delay = min(delay * 2, _LAST_REDIAL_SECONDS)

    async def _converse(self) -> None:
        """Returns when the connection has ended."""
        with socket.socket(socket.AF_UNIX) as self._socket:
            # A Unix socket connects at once or not at all.
            self._socket.setblocking(False)
            self._socket.connect(self.settings.path)
            self._hang_up("it accepted the connection but does not answer")
            self._lost.clear()
            trouble = self.core.trouble
            await self.loop.create_unix_connection(lambda: self, sock=self._socket)
            try:
                await self._lost.wait()
            finally:
                if self._transport:  # cancelled: leave the loop before the socket closes
                    self._transport.abort()
        if self.core.trouble is trouble:
            self._hang_up("it closed the connection")

    def _wake(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_soon(self._flush)

    def _flush(self) -> None:
        if self.core.failure:
            return
        self._flush_due = True
        data = self.core.outgoing()
        self._flush_due = False
        if data and self._transport:
            self._transport.write(data)
        # The timer is moved only to an earlier time, so steady traffic does not touch it.
        wake_at = self.core.next_wake()
        if wake_at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = self.loop.call_at(wake_at, self._on_timer), wake_at

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self._flush()


_links: weakref.WeakSet[Link] = weakref.WeakSet()
_inherited: list[Any] = []


def _disown_after_fork() -> None:
    """A child must not use its parent's connections, nor keep them open after the parent dies."""
    for link in _links:
        # Closing it would also remove it from the epoll set that both processes share, so the
        # objects are kept from the collector, and the descriptor is pointed elsewhere.
        _inherited.append(link)
        link.core.failure = Closed("the client belongs to the parent process; connect again here")
        if link._socket is not None and link._socket.fileno() >= 0:
            with socket.socket(socket.AF_UNIX) as unconnected:
                os.dup2(unconnected.fileno(), link._socket.fileno(), inheritable=False)
    _links.clear()


os.register_at_fork(after_in_child=_disown_after_fork)
