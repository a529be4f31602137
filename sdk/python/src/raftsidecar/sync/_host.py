"""Holds the asyncio client and its thread, and makes both anew in a forked child."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from .. import _client
from .._background import Background
from .._link import Settings
from .._values import Codec
from ..errors import Closed

Part = TypeVar("Part")

_renewing = threading.RLock()


def _new_lock_after_fork() -> None:
    global _renewing
    _renewing = threading.RLock()


os.register_at_fork(after_in_child=_new_lock_after_fork)


class Host:
    """A child starts its thread at its first call, so one that never calls costs nothing."""

    def __init__(self, settings: Settings, codec: Codec) -> None:
        self.settings = settings
        self.codec = codec
        self._closed = False
        self._current = self._launch(None)

    def current(self) -> tuple[Background, _client.Sidecar]:
        if self._current[0].inherited:
            with _renewing:
                if self._closed:
                    raise Closed("the client was closed")
                if self._current[0].inherited:
                    self._current = self._launch(self._current[1].cluster)
                    self._current[1]._started = True
        return self._current

    def close(self) -> None:
        background, sidecar = self._current
        if not self._closed and not background.inherited:
            with suppress(Closed):  # by another thread
                background.run(sidecar.close())
            background.stop()
        self._closed = True

    def _launch(self, cluster: str | None) -> tuple[Background, _client.Sidecar]:
        background = Background()
        return background, make(
            background, lambda: _client.Sidecar(self.settings, self.codec, cluster)
        )


class Renewed(Generic[Part]):
    """A part of the asyncio client that is made again, from what a fork keeps, in each process."""

    def __init__(self, host: Host, factory: Callable[[_client.Sidecar], Part]) -> None:
        self._host = host
        self._factory = factory
        self._current = self._make()

    def current(self) -> tuple[Background, Part]:
        if self._current[0].inherited:
            with _renewing:
                if self._current[0].inherited:
                    self._current = self._make()
        return self._current

    def _make(self) -> tuple[Background, Part]:
        background, sidecar = self._host.current()
        return background, make(background, lambda: self._factory(sidecar))


def make(background: Background, factory: Callable[[], Part]) -> Part:
    """Makes an object on the loop that it will belong to."""

    async def on_loop() -> Part:
        return factory()

    return background.run(on_loop())
