"""Follows the docs on a set of machines, and looks at what came of it."""

import json
import re
from pathlib import Path

from machines import until

ROOT = Path(__file__).resolve().parents[2]
CONFIG = "/etc/raftsidecar/raftsidecar.toml"


def steps(page, heading):
    """The shell blocks under a heading, each with the machines that its first line names."""
    text = (ROOT / "docs" / f"{page}.md").read_text()
    [section] = re.findall(rf"^##+ {heading}\n(.*?)(?=^##|\Z)", text, re.M | re.S)
    blocks = re.findall(r"^```sh\n# on (.*?)\n(.*?)^```", section, re.M | re.S)
    assert len(blocks) == section.count("```sh") > 0
    # The one edit: the docs' example host names become those of the containers.
    return [
        (re.split(", | and ", names), re.sub(r"\b([a-d])\.internal", r"machine-\1", script))
        for names, script in blocks
    ]


class Fleet(dict):
    """Machines by name."""

    def follow(self, page, heading, blocks=slice(None)):
        for names, script in steps(page, heading)[blocks]:
            for name in names:
                self[name].run(script)

    def status(self, name):
        return json.loads(self[name].attempt("raftsidecar status --json").stdout or "{}")

    def wait_for_voters(self, names):
        """Until each of these nodes is ready, and sees just them as members, all live voters."""
        wanted = [(name, True, True) for name in names]

        def settled(name):
            status = self.status(name)
            members = [(m["name"], m["voter"], m["alive"]) for m in status.get("members", [])]
            return sorted(members) == wanted and status["ready"] and not status["joint"]

        until(lambda: all(map(settled, names)), f"the voters to be {names}")

    def report(self, name):
        return json.loads(self[name].attempt("cat /var/lib/myapp/report.json").stdout or "{}")

    def wait_for_calls(self, names):
        """Until each app has had further calls answered. Gives their reports."""
        before = {name: self.report(name) for name in names}
        for name in names:
            until(lambda name=name: self.report(name) != before[name], f"a call on {name}")
        return {name: self.report(name) for name in names}

    def assert_no_call_failed(self, names):
        self.wait_for_calls(names)
        for name in names:
            assert self[name].unit("ActiveState", "myapp") == "active"
            assert self[name].unit("NRestarts", "myapp") == "0"
            assert self[name].unit("NRestarts") == "0"

    def wait_for_journal(self, name, text, unit="raftsidecar"):
        until(lambda: text in self.journal(name, unit), f"{text!r} in the journal of {name}")

    def journal(self, name, unit="raftsidecar"):
        return self[name].attempt(f"journalctl --output=cat --unit={unit}").stdout
