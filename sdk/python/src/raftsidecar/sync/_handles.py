"""Blocking handles on replicas, dictionaries, state machines and locks."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import datetime
from typing import Any, Concatenate, Generic, TypeVar

from .. import _dictionary, _lock, _replica, _storage
from .._background import Background, Blocker
from .._calls import Fence, Options, unix_ms
from .._dictionary import Item, Items
from .._link import Link
from .._machine import ClassMachine, State
from .._replica import Arguments, Result
from .._subscription import Subscription
from .._values import Codec
from ..errors import Closed, LockLost
from ._host import Renewed

_Twin = TypeVar("_Twin", bound=Subscription)


def submit(
    background: Background, link: Link, data: bytes, options: Options, event_time: int | None
) -> Any:
    """Proposes a command and waits, with no task or future in between."""
    blocker = Blocker()
    background.hand_over(_submit_on_loop, link, data, blocker, options, event_time)
    return blocker.wait()


def _submit_on_loop(
    link: Link, data: bytes, blocker: Blocker, options: Options, event_time: int | None
) -> None:
    if link.core.failure:
        blocker.set_exception(link.core.failure.for_call())
    else:
        link.core.proposer.submit(data, blocker, options, event_time)


class _Handle(Generic[_Twin]):
    _current: Callable[[], tuple[Background, _Twin]]

    @property
    def index(self) -> int:
        """The index that the state has reached."""
        return self._current()[1].index

    @property
    def cluster(self) -> str | None:
        """The ID of the cluster that the state comes from."""
        return self._current()[1].cluster

    def close(self) -> None:
        """Ends the stream."""
        with suppress(Closed):
            self._run(lambda twin: twin.close())

    def wait_closed(self) -> None:
        """Returns once it is closed, and raises the error if it stops on one."""
        with suppress(Closed):
            self._run(lambda twin: twin.wait_closed())

    def _run(self, work: Callable[[_Twin], Coroutine[Any, Any, Result]]) -> Result:
        background, twin = self._current()
        return background.run(work(twin))


class Caller(Generic[State]):
    """Calls a replica's commands with fixed options."""

    def __init__(
        self,
        twin: Renewed[_replica.Replica[State]],
        machine: ClassMachine[State],
        options: Options,
        event_time: int | None = None,
    ) -> None:
        self._twin = twin
        self._current = twin.current
        self._machine = machine
        self._options = options
        self._event_time = event_time

    def call(
        self,
        command: Callable[Concatenate[State, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Applies a command once on every replica, and returns or raises what it did here."""
        data = self._machine.encode_call(command, args, kwargs)
        background, twin = self._current()
        result: Result = submit(background, twin._link, data, self._options, self._event_time)
        return result

    def using(
        self,
        *,
        key: str | None = None,
        fence: tuple[str, int] | None = None,
        timeout: float | None = None,
        event_time: datetime | int | None = None,
    ) -> Caller[State]:
        """The same replica, with an idempotency key, a fence, a timeout or an event time."""
        time = self._event_time if event_time is None else unix_ms("event_time", event_time)
        return Caller(self._twin, self._machine, self._options.updated(key, fence, timeout), time)


class Replica(Caller[State], _Handle[_replica.Replica[State]]):
    """This process's copy of the replicated state. A forked child goes on from its own copy."""

    def read(
        self,
        query: Callable[[State], Result],
        *,
        local: bool = False,
        min_index: int | None = None,
        timeout: float | None = None,
    ) -> Result:
        """A copy of what `query` returns, on a state that holds every finished write."""
        return self._run(lambda r: r.read(query, local=local, min_index=min_index, timeout=timeout))

    def wait_for(
        self, condition: Callable[[State], Result], *, timeout: float | None = None
    ) -> Result:
        """A copy of the first true value of `condition`."""
        return self._run(lambda twin: twin.wait_for(condition, timeout=timeout))


class Dictionary:
    """String keys with any supported values."""

    def __init__(self, replica: Replica[Items], codec: Codec) -> None:
        self._replica = replica
        self._caller: Caller[Items] = replica
        self._codec = codec

    def using(
        self,
        *,
        key: str | None = None,
        fence: tuple[str, int] | None = None,
        timeout: float | None = None,
    ) -> Dictionary:
        """The same dictionary, with an idempotency key, a fence or a timeout for its writes."""
        view = copy.copy(self)
        view._caller = self._caller.using(key=key, fence=fence, timeout=timeout)
        return view

    def get(self, key: str, default: Any = None, *, local: bool = False) -> Any:
        """The key's value, or `default`."""
        return self._run(lambda twin: twin.get(key, default, local=local))

    def item(self, key: str, *, local: bool = False) -> Item:
        """The key's value and version."""
        return self._run(lambda twin: twin.item(key, local=local))

    def items(self, prefix: str = "", *, local: bool = False) -> dict[str, Any]:
        """The keys that start with `prefix`, in order, with their values."""
        return self._run(lambda twin: twin.items(prefix, local=local))

    def set(self, key: str, value: object) -> int:
        """Stores a value, and returns its version."""
        return self._run(lambda twin: twin.set(key, value))

    def delete(self, key: str) -> bool:
        """Removes a key, and returns whether it was there."""
        return self._run(lambda twin: twin.delete(key))

    def compare_and_set(self, key: str, version: int, value: object) -> bool:
        """Stores a value only if the key still has this version. 0 means that it is absent."""
        return self._run(lambda twin: twin.compare_and_set(key, version, value))

    def compare_and_delete(self, key: str, version: int) -> bool:
        """Removes a key only if it still has this version."""
        return self._run(lambda twin: twin.compare_and_delete(key, version))

    def wait_for_change(self, key: str, version: int, *, timeout: float | None = None) -> Item:
        """The key's item, once it has moved on from this version."""
        return self._run(lambda twin: twin.wait_for_change(key, version, timeout=timeout))

    def close(self) -> None:
        """Ends this process's replica."""
        self._replica.close()

    def _run(self, work: Callable[[_dictionary.Dictionary], Coroutine[Any, Any, Result]]) -> Result:
        timeout, key, fence = self._caller._options
        return self._replica._run(
            lambda replica: work(
                _dictionary.Dictionary(replica, self._codec).using(
                    key=key, fence=fence, timeout=timeout
                )
            )
        )


class Attachment(_Handle[_storage.Attachment]):
    """A running state machine. It stays with the process that attached it."""

    def __init__(self, background: Background, twin: _storage.Attachment) -> None:
        self._current = lambda: (background, twin)

    def catch_up(self, *, min_index: int | None = None, timeout: float | None = None) -> None:
        """Returns once the storage holds every finished write, or else `min_index`."""
        self._run(lambda twin: twin.catch_up(min_index=min_index, timeout=timeout))


class Lock:
    """One holding of a lock, for use with `with`. A forked child does not hold it.

    A thread cannot be cancelled, so the block must watch `held`, `wait_lost` or `on_lost`.
    If the lock was lost, the block ends with LockLost.
    """

    def __init__(self, background: Background, twin: _lock.Lock) -> None:
        self.name = twin.name
        self._background = background
        self._twin = twin

    @property
    def token(self) -> int:
        """Larger than that of every earlier holder."""
        return self._twin.token

    @property
    def fence(self) -> Fence:
        """Pass it as `fence=`, and the command is refused unless this still holds the lock."""
        return self._twin.fence

    @property
    def held(self) -> bool:
        """Whether it is safe to act as the holder."""
        return self._twin.held

    def wait_lost(self, timeout: float | None = None) -> bool:
        """Sleeps until the lock is lost or released, or for `timeout`. Returns `not held`."""
        with suppress(Closed):
            self._background.run(self._wait_lost(timeout))
        return not self.held

    def acquire(self) -> None:
        """Takes the lock."""
        self._background.run(self._twin.acquire())

    def release(self) -> None:
        """Gives the lock up. Raises LockLost if it was not held all along."""
        try:
            self._background.run(self._twin.release())
        except Closed as error:
            raise LockLost(f"the lock {self.name!r} is lost: {error.message}") from None

    def __enter__(self) -> Lock:
        self.acquire()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            self.release()
        except LockLost:
            if kind is None:  # the block's own exception comes first
                raise

    async def _wait_lost(self, timeout: float | None) -> None:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._twin.wait_lost(), timeout)
