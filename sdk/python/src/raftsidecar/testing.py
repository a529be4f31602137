"""For your own tests: a throwaway cluster of real daemons, and an entry for `context()`."""

from __future__ import annotations

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time as _time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from . import sync
from ._commands import Cursor, applying
from .errors import Unavailable

__all__ = ["Cluster", "Node", "entry"]

Config = Mapping[str, Mapping[str, object]]


@contextmanager
def entry(
    *, index: int = 1, time: int = 0, key: str | None = None, event_time: int | None = None
) -> Iterator[None]:
    """Gives `context()` these values, so that a command can be called as a plain method."""
    cursor = Cursor()
    cursor.entry = (index, 0, time, None, None, b"", event_time, key)
    outer, applying.cursor = applying.cursor, cursor
    try:
        yield
    finally:
        applying.cursor = outer


class Node:
    """One daemon. Connect to `socket`, or start an app with `env`."""

    def __init__(self, binary: str, folder: Path, config: Config) -> None:
        self.name = folder.name
        self.socket = str(folder / "sock")
        self._command = [binary, "run", "--config", str(folder / "config.toml")]
        self._log = folder / "log"
        self._process: subprocess.Popen[bytes] | None = None
        self._paused = False
        sections: dict[str, dict[str, object]] = {
            "node": {"name": self.name, "data_dir": "data"},
            "ipc": {"socket": self.socket},
        }
        for section, values in config.items():
            sections.setdefault(section, {}).update(values)
        lines = []
        for section, values in sections.items():
            lines.append(f"[{section}]")
            lines += [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in values.items()]
        folder.mkdir()
        (folder / "config.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")

    @property
    def env(self) -> dict[str, str]:
        """This process's environment, with RAFTSIDECAR_SOCKET set to this node's."""
        return {**os.environ, "RAFTSIDECAR_SOCKET": self.socket}

    @property
    def running(self) -> bool:
        """Whether its process is alive."""
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        """Starts the daemon with the data that it had, unless it is running. Does not wait."""
        if self.running:
            return
        self._paused = False
        # The daemon would let these override its file.
        env = {k: v for k, v in os.environ.items() if not k.startswith("RAFTSIDECAR_")}
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self) -> None:
        """Ends it with SIGKILL."""
        self._end(signal.SIGKILL)

    def stop(self) -> None:
        """Ends it with SIGTERM, so that a leader hands over."""
        self.resume()
        self._end(signal.SIGTERM)

    def pause(self) -> None:
        """Freezes it with SIGSTOP, and returns once it has stopped."""
        if self._process and self.running and not self._paused:
            self._signal(signal.SIGSTOP)
            os.waitpid(self._process.pid, os.WUNTRACED)
            self._paused = True

    def resume(self) -> None:
        """Lets a paused daemon go on."""
        self._signal(signal.SIGCONT)
        self._paused = False

    def status(self, timeout: float = 15) -> dict[str, Any]:
        """What `raftsidecar status --json` prints."""
        with sync.connect(self.socket, timeout=timeout) as sidecar:
            return sidecar.status()

    def log(self) -> str:
        """All that the daemon has printed."""
        return self._log.read_text(errors="replace")

    def _signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def _end(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)
            self._process.wait()
            self._process = None


class Cluster:
    """Real daemons on loopback, with their data in a temporary folder. Use it with `with`.

    `config` adds to each node's TOML, as in `{"log": {"snapshot_after": "64KiB"}}`. The daemon is
    `binary`, else RAFTSIDECAR_BIN, else `raftsidecar` on the PATH.
    """

    def __init__(
        self,
        size: int = 3,
        *,
        config: Config | None = None,
        binary: str | os.PathLike[str] | None = None,
    ) -> None:
        if size < 1:
            raise ValueError(f"a cluster needs at least one node, not {size}")
        wanted = os.fspath(binary or os.environ.get("RAFTSIDECAR_BIN") or "raftsidecar")
        found = shutil.which(wanted)
        if found is None:
            raise FileNotFoundError(
                f"cannot find the daemon {wanted!r}; put it on the PATH, or set RAFTSIDECAR_BIN"
            )
        self.binary = os.path.abspath(found)
        self.nodes: list[Node] = []
        # A socket's path holds about 100 bytes, which a long TMPDIR would use up.
        short = len(tempfile.gettempdir()) < 60
        self._folder = Path(tempfile.mkdtemp(prefix="raftsidecar-", dir=None if short else "/tmp"))
        try:
            self._launch(size, config or {})
        except BaseException:
            self.close()
            raise

    def leader(self, timeout: float = 60) -> Node:
        """Waits for a running node that leads a majority."""
        deadline = _time.monotonic() + timeout
        while _time.monotonic() < deadline:
            for node in self.nodes:
                if node._process and not node.running:
                    raise RuntimeError(f"the daemon {node.name} exited:\n{node.log()}")
                if node.running and _leads(node):
                    return node
            _time.sleep(0.02)
        logs = "".join(f"\n--- {node.name}\n{node.log()[-2000:]}" for node in self.nodes)
        raise TimeoutError(f"the cluster had no leader within {timeout:g} s{logs}")

    def close(self) -> None:
        """Kills the daemons and deletes their data."""
        for node in self.nodes:
            node.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _launch(self, size: int, config: Config) -> None:
        secret = self._folder / "secret"
        secret.touch(0o600)
        secret.write_bytes(subprocess.check_output([self.binary, "keygen"]))
        seeds = [f"127.0.0.1:{port}" for port in _free_ports(size)]
        for number, address in enumerate(seeds, 1):
            settings = dict(config)
            if size > 1:
                network = {"listen": address, "seeds": seeds, "secret_file": str(secret)}
                settings["cluster"] = {**network, **config.get("cluster", {})}
            self.nodes.append(Node(self.binary, self._folder / f"n{number}", settings))
            self.nodes[-1].start()
        self.leader()


def _leads(node: Node) -> bool:
    try:
        with sync.connect(node.socket, timeout=0.25) as sidecar:
            return sidecar.role.role == "leader" and sidecar.read_index(timeout=2) > 0
    except Unavailable:
        return False


def _free_ports(count: int) -> list[int]:
    """Ports below the ephemeral range, where no outgoing connection takes a stopped node's."""
    ports: list[int] = []
    with ExitStack() as held:
        for port in random.SystemRandom().sample(range(10_000, 32_000), 1000):
            try:
                for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                    held.enter_context(socket.socket(type=kind)).bind(("127.0.0.1", port))
            except OSError:
                continue
            ports.append(port)
            if len(ports) == count:
                return ports
    raise OSError(f"cannot find {count} free ports on 127.0.0.1")
