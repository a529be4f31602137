"""A ready-made replicated dictionary, built on the class API."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._commands import command, context
from ._replica import Caller, Replica
from ._values import MAX_SAFE_INTEGER, Codec

NAME = "raftsidecar.Dictionary"


class Item(NamedTuple):
    """A value, and the index at which it was set. An absent key has None, and version 0."""

    value: Any
    version: int


@dataclass
class Items:
    """The state. Values stay encoded, so that every language keeps them exactly."""

    items: dict[str, list[Any]] = field(default_factory=dict)

    @command
    def set(self, key: str, data: bytes) -> int:
        _require(type(key) is str and type(data) is bytes)
        version = context().index
        self.items[key] = [data, version]
        return version

    @command
    def delete(self, key: str) -> bool:
        _require(type(key) is str)
        return self.items.pop(key, None) is not None

    @command
    def compare_and_set(self, key: str, version: int, data: bytes | None) -> bool:
        # Node cannot tell 1.0 from 1, so neither may this.
        whole = type(version) in (int, float) and version % 1 == 0
        _require(whole and abs(version) <= MAX_SAFE_INTEGER)
        _require(type(key) is str and (data is None or type(data) is bytes))
        if self.version(key) != version:
            return False
        if data is None:
            self.delete(key)
        else:
            self.set(key, data)
        return True

    def version(self, key: str) -> int:
        return self.stored(key)[1]

    def stored(self, key: str) -> tuple[bytes | None, int]:
        data, version = self.items.get(key, (None, 0))
        return data, version


def _require(valid: bool) -> None:
    if not valid:
        raise TypeError("a dictionary takes a string key, and a whole number as a version")


class Dictionary:
    """String keys with any supported values. `Sidecar.dictionary` makes one."""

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

    async def get(self, key: str, default: Any = None, *, local: bool = False) -> Any:
        """The key's value, or `default`."""
        item = await self.item(key, local=local)
        return item.value if item.version else default

    async def item(self, key: str, *, local: bool = False) -> Item:
        """The key's value and version."""
        return self._decode(*await self._replica.read(lambda state: state.stored(key), local=local))

    async def items(self, prefix: str = "", *, local: bool = False) -> dict[str, Any]:
        """The keys that start with `prefix`, in order, with their values."""
        found = await self._replica.read(
            lambda state: {k: v[0] for k, v in state.items.items() if k.startswith(prefix)},
            local=local,
        )
        return {key: self._codec.decode(found[key]) for key in sorted(found)}

    async def set(self, key: str, value: object) -> int:
        """Stores a value, and returns its version."""
        return await self._caller.call(Items.set, key, self._codec.encode(value))

    async def delete(self, key: str) -> bool:
        """Removes a key, and returns whether it was there."""
        return await self._caller.call(Items.delete, key)

    async def compare_and_set(self, key: str, version: int, value: object) -> bool:
        """Stores a value only if the key still has this version. 0 means that it is absent."""
        data = self._codec.encode(value)
        return await self._caller.call(Items.compare_and_set, key, version, data)

    async def compare_and_delete(self, key: str, version: int) -> bool:
        """Removes a key only if it still has this version."""
        return await self._caller.call(Items.compare_and_set, key, version, None)

    async def wait_for_change(
        self, key: str, version: int, *, timeout: float | None = None
    ) -> Item:
        """The key's item, once it has moved on from this version."""
        replica = self._replica

        def changed(state: Items) -> tuple[bytes | None, int] | None:
            # The version may come from a replica that is ahead, and older ones are no change.
            moved = replica.index >= version and state.version(key) != version
            return state.stored(key) if moved else None

        stored = await replica.wait_for(changed, timeout=timeout)
        assert stored is not None
        return self._decode(*stored)

    async def close(self) -> None:
        """Ends this process's replica."""
        await self._replica.close()

    def _decode(self, data: bytes | None, version: int) -> Item:
        return Item(None if data is None else self._codec.decode(data), version)
