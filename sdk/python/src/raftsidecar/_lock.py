"""A cluster-wide lock that renews itself, and tells its holder before it can pass to another."""

from __future__ import annotations

import asyncio
import math
import os
import secrets
import socket
import sys
from collections.abc import Callable
from types import TracebackType

from ._calls import Callback, Fence, checked_name, checked_seconds
from ._link import Link, logger
from .errors import BadRequest, Error, LockHeld, LockLost

# The holder counts from when it sent its request, and the leader from later. The rest of the time
# to live is the holder's to stop in, and covers clocks that run at different rates.
_TRUSTED_SHARE = 0.9
_RENEW_SHARE = 1 / 3


class Lock:
    """One holding of a lock. `Sidecar.lock` makes one, for use with `async with`.

    If it is lost, the block is cancelled and ends with LockLost.
    """

    def __init__(
        self,
        link: Link,
        holders: set[Lock],
        name: str,
        ttl: float,
        wait: bool,
        timeout: float | None,
        on_lost: Callable[[], object] | None,
    ) -> None:
        if not 0.1 <= checked_seconds("ttl", ttl) <= 24 * 60 * 60:
            raise BadRequest(f"ttl must be from 0.1 s to 24 h, not {ttl:g} s")
        self.name = checked_name("a lock's name", name)
        self.token = 0
        self._link = link
        self._holders = holders
        self._ttl = ttl
        self._wait = wait
        usual_timeout = math.inf if wait else link.settings.timeout
        self._timeout = usual_timeout if timeout is None else checked_seconds("timeout", timeout)
        self._on_lost = on_lost
        self._owner = ""
        self._renewed_at = -math.inf
        self._loss: LockLost | None = None
        self._ended = asyncio.Event()
        self._renewer: asyncio.Task[None] | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._block: asyncio.Task[object] | None = None

    @property
    def fence(self) -> Fence:
        """Pass it as `fence=`, and the command is refused unless this still holds the lock."""
        return Fence(self.name, self.token)

    @property
    def held(self) -> bool:
        """Whether it is safe to act as the holder. It reads the clock, so no pause fools it."""
        return not self._link.core.failure and self._link.loop.time() < self._trusted_until()

    async def wait_lost(self) -> None:
        """Returns once the lock is lost or released."""
        await self._ended.wait()

    async def acquire(self) -> None:
        """Takes the lock. Unlike `async with`, it leaves a loss to `held` and `on_lost`."""
        if self._owner:
            raise RuntimeError("a Lock is used once; call sidecar.lock() again")
        self._owner = f"{socket.gethostname():.64}:{os.getpid()}:{secrets.token_hex(8)}"
        try:
            await self._take(self._link.loop.time() + self._timeout)
        except LockHeld:
            raise
        except BaseException:
            self._let_go()  # the request may have been granted, or queued, all the same
            raise
        self._holders.add(self)
        self._renewer = self._link.loop.create_task(self._keep(), name="raftsidecar lock")
        self._expiry = self._link.loop.call_at(self._trusted_until(), self._watch_expiry)

    async def release(self) -> None:
        """Gives the lock up. Raises LockLost if it was not held all along."""
        self._block = None
        if self._renewer and not self.held:
            self._lose("its time to live ran out")
        if self._renewer:
            self._end()
            unlock = {"op": "unlock", "name": self.name, "owner": self._owner}
            try:
                await self._link.request(unlock, min(self._ttl, self._link.settings.timeout))
            except Error as error:
                logger.warning("the lock %r is left to expire: %s", self.name, error)
        if self._loss:
            raise self._loss.for_call()

    async def __aenter__(self) -> Lock:
        await self.acquire()
        self._block = asyncio.current_task()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        ours = self._loss is not None and self._block is not None
        if sys.version_info >= (3, 11) and ours and self._block:
            ours = self._block.uncancel() == 0
        try:
            await self.release()
        except LockLost:
            # The block's own exception, or a cancellation from outside, comes first.
            if error is None or (ours and isinstance(error, asyncio.CancelledError)):
                raise

    async def _take(self, deadline: float) -> None:
        now = self._link.loop.time
        request = {"op": "lock", "name": self.name, "owner": self._owner, "wait": self._wait}
        request["ttl_ms"] = math.ceil(self._ttl * 1000)
        while True:
            # After a long wait the grant may be stale. Asking again renews it, or queues anew.
            sent_at = now()
            least = min(self._ttl, self._link.settings.timeout) if self.token else 0.001
            reply = await self._link.request(request, max(deadline - sent_at, least))
            self.token = reply["token"]
            if now() - sent_at < self._ttl / 2:
                self._renewed_at = sent_at
                return
            if now() > deadline + self._link.settings.timeout:
                raise LockLost(f"the cluster is too slow for a ttl of {self._ttl:g} s; raise it")

    async def _keep(self) -> None:
        now = self._link.loop.time
        renew = {"op": "renew", "name": self.name, "token": self.token}
        while True:
            await asyncio.sleep(self._renewed_at + self._ttl * _RENEW_SHARE - now())
            sent_at = now()
            try:
                await self._link.request(renew, self._ttl)
            except Error as error:
                self._lose(error.message)
                return
            if not self.held:  # once `held` has been false, it stays so
                self._lose("its time to live ran out")
                return
            self._renewed_at = sent_at

    def _trusted_until(self) -> float:
        return self._renewed_at + self._ttl * _TRUSTED_SHARE

    def _watch_expiry(self) -> None:
        if self.held:
            self._expiry = self._link.loop.call_at(self._trusted_until(), self._watch_expiry)
        else:
            obstacle = self._link.core.obstacle()
            self._lose(obstacle.message if obstacle else "it was not renewed in time")

    def _lose(self, reason: str) -> None:
        if self._ended.is_set():
            return
        self._loss = LockLost(f"the lock {self.name!r} is lost: {reason}")
        self._end()
        if self._block:
            self._block.cancel(str(self._loss))
        self._link.settings.report(self._loss)
        if self._on_lost:
            self._link.loop.call_soon(self._on_lost)

    def _end(self) -> None:
        self._renewed_at = -math.inf
        self._holders.discard(self)
        self._ended.set()
        for pending in (self._renewer, self._expiry):
            if pending:
                pending.cancel()
        self._renewer = None

    def _let_go(self) -> None:
        unlock = {"op": "unlock", "name": self.name, "owner": self._owner}
        unheard = Callback(lambda reply: None, lambda error: None)  # else it expires
        self._link.core.request(unlock, unheard, self._link.settings.timeout)
