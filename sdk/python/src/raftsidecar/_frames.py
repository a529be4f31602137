"""The socket's frames: a 4-byte big-endian length, then one msgpack map."""

from __future__ import annotations

from struct import Struct
from typing import Any

import msgpack

from .errors import ProtocolError

MAX_EVENT_BYTES = 40 << 20

Message = dict[str, Any]

_LENGTH = Struct(">I")


class Framer:
    """Encodes the frames of one connection, and cuts its incoming bytes into messages."""

    def __init__(self) -> None:
        self._pack = msgpack.Packer().pack
        self._partial = bytearray()

    def encode(self, message: Message) -> bytes:
        """One whole frame."""
        body: bytes = self._pack(message)
        return _LENGTH.pack(len(body)) + body

    def feed(self, data: bytes | memoryview) -> list[tuple[Message, int]]:
        """The messages that these bytes complete, with their sizes. `data` may be reused."""
        if not self._partial:
            messages, used = _split(data)
            self._partial += data[used:]
            return messages
        self._partial += data
        with memoryview(self._partial) as view:
            messages, used = _split(view)
        del self._partial[:used]
        return messages


def _split(data: bytes | memoryview) -> tuple[list[tuple[Message, int]], int]:
    messages = []
    start, size = 0, len(data)
    while size - start >= 4:
        (length,) = _LENGTH.unpack_from(data, start)
        if length > MAX_EVENT_BYTES:
            raise ProtocolError(f"it sent a frame of {length} bytes")
        end = start + 4 + length
        if end > size:
            break
        try:
            message = msgpack.unpackb(
                data[start + 4 : end], strict_map_key=False, unicode_errors="replace"
            )
        except (ValueError, TypeError) as error:
            raise ProtocolError(f"it sent a frame that is not msgpack: {error!r}") from None
        if type(message) is not dict:
            raise ProtocolError("it sent a frame that is not a map")
        messages.append((message, length))
        start = end
    return messages, start
