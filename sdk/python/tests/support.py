"""Classes and helpers that the tests share."""

import asyncio
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import raftsidecar

ROOT = Path(__file__).resolve().parents[3]
EXAMPLES = ROOT / "examples"
SMALL_LOG = {"log": {"snapshot_after": "64KiB", "segment_size": "64KiB"}}
PATIENCE = 60


class Overdrawn(Exception):
    def __init__(self, account, *, short):
        super().__init__(f"{account} is {short} short")
        self.short = short


@dataclass
class Bank:
    balances: dict[str, int] = field(default_factory=dict)
    notes: list[object] = field(default_factory=list)

    @raftsidecar.command
    def deposit(self, account: str, amount: int = 1) -> int:
        self.balances[account] = self.balances.get(account, 0) + amount
        return self.balances[account]

    @raftsidecar.command
    def withdraw(self, account: str, amount: int) -> int:
        if amount > self.balances[account]:
            raise Overdrawn(account, short=amount - self.balances[account])
        return self.deposit(account, -amount)

    @raftsidecar.command
    def note(self, value: object) -> list[object]:
        self.notes.append(value)
        return self.notes

    @raftsidecar.command
    def where(self, padding: str = "") -> list[object]:
        return list(raftsidecar.context())


def balance(bank):
    return bank.balances.get("x", 0)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def compact(node, write):
    """Writes until the node has discarded all that its log holds now."""
    with raftsidecar.sync.connect(node.socket) as sidecar:
        commit = sidecar.read_index()

        def is_gone():
            write(sidecar)
            return sidecar.status()["first_index"] > commit

        eventually(is_gone)


def filler(sidecar):
    sidecar.propose("x" * 40_000)


async def compact_in_thread(node):
    await asyncio.to_thread(compact, node, filler)


def run(node, *command, **options):
    done = subprocess.run(
        _argv(command), env=node.env, capture_output=True, text=True, timeout=180, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def _argv(command):
    runner = {".py": [sys.executable], ".mjs": ["node"]}.get(Path(command[0]).suffix, [])
    return [*runner, *map(str, command)]


class Process:
    """An app beside a node, in a process group of its own."""

    def __init__(self, node, command):
        pipe = subprocess.PIPE
        self.popen = subprocess.Popen(
            _argv(command),
            env=node.env,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.seen = []
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.popen.stdout:
            self.seen.append(line.rstrip("\n"))
            self._lines.put(self.seen[-1])
        self._lines.put(None)

    def send(self, line):
        print(line, file=self.popen.stdin, flush=True)

    def expect(self, text):
        """What follows `text` in the next line that has it."""
        while True:
            try:
                line = self._lines.get(timeout=2 * PATIENCE)
            except queue.Empty:
                line = None
            assert line is not None, f"no {text!r} in: " + "\n".join(self.seen[-40:])[-4000:]
            if text in line:
                return line.partition(text)[2]

    def kill(self):
        if self.popen.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.kill()
        self._reader.join()
        self.popen.__exit__(*details)
