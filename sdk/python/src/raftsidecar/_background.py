"""An event loop on a thread of its own, which the blocking front hands its work to."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from .errors import Closed

Value = TypeVar("Value")


class Blocker:
    """A waiter that one thread sleeps on. It costs a fraction of a concurrent future."""

    __slots__ = ("_done", "_error", "_gate", "_result")

    def __init__(self) -> None:
        self._done = False
        self._result: Any = None
        self._error: BaseException | None = None
        self._gate = threading.Lock()
        self._gate.acquire()

    def done(self) -> bool:
        return self._done

    def set_result(self, result: Any) -> None:
        self._result, self._done = result, True
        self._gate.release()

    def set_exception(self, error: BaseException) -> None:
        self._error = error
        self.set_result(None)

    def wait(self) -> Any:
        try:
            self._gate.acquire()
        finally:
            self._done = True  # if interrupted, a command that is not yet sent never will be
        if self._error is not None:
            raise self._error
        return self._result


class Background:
    """The loop. In a forked child it is `inherited`: it has no thread, and must be replaced."""

    def __init__(self) -> None:
        self.inherited = False
        self._stopped = False
        self._door = threading.RLock()  # nothing is handed over after the order to stop
        self._handed: list[tuple[Callable[..., object], tuple[object, ...]]] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="raftsidecar", daemon=True)
        with _forking:
            self._thread.start()
            _running.add(self)

    def hand_over(self, function: Callable[..., object], *args: object) -> None:
        """Runs a function on the loop, for a caller that will then wait."""
        with self._door:
            self.check()
            self._handed.append((function, args))
            if len(self._handed) == 1:  # else the loop has been woken, and will take this too
                self._loop.call_soon_threadsafe(self._take_handed)

    def run(self, work: Coroutine[Any, Any, Value]) -> Value:
        """Runs a coroutine on the loop, and waits for it."""
        try:
            with self._door:
                self.check()
                future = asyncio.run_coroutine_threadsafe(work, self._loop)
        except BaseException:
            work.close()
            raise
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise Closed("the client was closed") from None
        except BaseException:
            future.cancel()
            raise

    def discard(self, work: Coroutine[Any, Any, object]) -> None:
        """Runs a clean-up without waiting, as the garbage collector may ask from any thread."""
        with self._door:
            if self._stopped or self.inherited:
                work.close()
            else:
                asyncio.run_coroutine_threadsafe(work, self._loop)

    def check(self) -> None:
        if self.inherited:
            raise Closed("it belongs to the parent process")
        if self._stopped:
            raise Closed("the client was closed")
        if threading.get_ident() == self._thread.ident:
            raise RuntimeError("a command, query or callback cannot use the client: it would hang")

    def stop(self) -> None:
        with _forking, self._door:
            if not self._stopped:
                self._stopped = True
                _running.discard(self)
                self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _take_handed(self) -> None:
        with self._door:
            handed, self._handed = self._handed, []
        for function, args in handed:
            function(*args)

    def _serve(self) -> None:
        loop = self._loop
        while True:
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                if not self._stopped:
                    continue  # a command raised it, and its replica has stopped and said so
            break
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    def _park(self) -> None:
        """Holds the loop between two callbacks, so that a child never sees half an entry."""
        if threading.get_ident() == self._thread.ident:
            return
        parked, resume = threading.Event(), threading.Event()
        _parked.append(resume)

        def rest() -> None:
            parked.set()
            resume.wait()

        self._loop.call_soon_threadsafe(rest)
        parked.wait()


_running: set[Background] = set()
_parked: list[threading.Event] = []
_forking = threading.Lock()
_inherited: list[Background] = []  # never collected: see _link._disown_after_fork


def _before_fork() -> None:
    _forking.acquire()
    for background in _running:
        background._park()


def _after_fork_in_parent() -> None:
    while _parked:
        _parked.pop().set()
    _forking.release()


def _after_fork_in_child() -> None:
    for background in _running:
        background.inherited = True
        background._door = threading.RLock()
    _inherited.extend(_running)
    _running.clear()
    _parked.clear()
    _forking.release()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=_after_fork_in_parent,
    after_in_child=_after_fork_in_child,
)
