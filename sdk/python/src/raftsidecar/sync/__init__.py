"""The blocking front: the same API without `await`, safe across threads and across `fork`.

It runs the asyncio front on a thread of its own, where commands, queries and callbacks run too.
The methods are documented on their asyncio twins.
"""

from ._client import Sidecar, connect
from ._handles import Attachment, Caller, Dictionary, Lock, Replica

__all__ = ["Attachment", "Caller", "Dictionary", "Lock", "Replica", "Sidecar", "connect"]
