"""Three sidecars with a Python and a Node app beside each. The leader is killed; all agree."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from raftsidecar.testing import Cluster, Node

HERE = Path(__file__).resolve().parent
BUILT = HERE.parents[1] / "bin" / "raftsidecar"
APPS = {"Python": [sys.executable, str(HERE / "app.py")], "Node": ["node", str(HERE / "app.mjs")]}


class App:
    def __init__(self, language: str, node: Node, cleanup: ExitStack) -> None:
        self.label = f"{language:6} on {node.name}"
        self.node = node
        self.process = subprocess.Popen(
            APPS[language], env=node.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        cleanup.enter_context(self.process)
        cleanup.callback(self.process.kill)

    def ask(self, line: str) -> Any:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"{self.label} has exited")
        return json.loads(answer)


def deposit(apps: list[App], account: str, expected: Counter[str]) -> None:
    for app in apps:
        started = time.monotonic()
        balance = app.ask(f"deposit {account} 10")
        took_ms = (time.monotonic() - started) * 1000
        expected[account] += 10
        print(f"  {app.label} deposits 10 for {account}: balance {balance} ({took_ms:.0f} ms)")


def main() -> None:
    binary = BUILT if BUILT.exists() and not os.environ.get("RAFTSIDECAR_BIN") else None
    expected: Counter[str] = Counter()
    with Cluster(3, binary=binary) as cluster, ExitStack() as cleanup:
        apps = [App(language, node, cleanup) for node in cluster.nodes for language in APPS]
        for app in apps:
            app.ask("balances")
        leader = cluster.leader()
        print(f"Three sidecars have found each other, and {leader.name} leads.")
        deposit(apps, "ann", expected)

        print(f"Killing {leader.name} with SIGKILL, and writing on.")
        leader.kill()
        deposit([app for app in apps if app.node is not leader], "bob", expected)

        print(f"{cluster.leader().name} leads now. Restarting {leader.name}; its apps reconnect.")
        leader.start()
        deposit([app for app in apps if app.node is leader], "bob", expected)

        print("Every app reads its own copy:")
        for app in apps:
            balances = app.ask("balances")
            print(f"  {app.label} has {json.dumps(balances)}")
            if balances != expected:
                sys.exit(f"It should have {dict(expected)}.")
        print(f"All {len(apps)} apps agree.")


if __name__ == "__main__":
    main()
