"""The package as users meet it: the samples in the docs, its types, and its installation."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run

SDK = ROOT / "sdk/python"


def samples(page):
    text = (ROOT / page).read_text() if (ROOT / page).exists() else ""
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_sample(node, python, code, folder):
    """Runs it. In the guide, each `print(...)  # text` must print that text."""
    (folder / "sample.py").write_text(code)
    done = run(node, python, "sample.py", cwd=folder)
    assert done.stderr == ""
    promised = re.findall(r"^\s*print\(.*\)  # (.*)$", code, re.MULTILINE)
    if promised and code in PAGES["docs/python.md"]:
        assert done.stdout.splitlines() == promised


PAGES = {page: samples(page) for page in ("README.md", "docs/python.md")}


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page} {number}")
        for page, codes in PAGES.items()
        for number, code in enumerate(codes, 1)
    ],
)
def test_sample(node, tmp_path, code):
    run_sample(node, sys.executable, code, tmp_path)


TYPED = """
import raftsidecar

class Bank:
    total = 0

    @raftsidecar.command
    def deposit(self, account: str, amount: int) -> int:
        return amount

class Other:
    @raftsidecar.command(name="other")
    def deposit(self) -> None: ...

async def main(sidecar: raftsidecar.Sidecar, blocking: raftsidecar.sync.Sidecar) -> int:
    bank, same = await sidecar.replicate(Bank()), blocking.replicate(Bank())
    await bank.call(Bank.deposit, "x", "5")  # arg-type
    await bank.using(key="k").call(Bank.deposit, "x")  # call-arg
    await bank.call(Other.deposit)  # arg-type
    (await bank.call(Bank.deposit, "x", 5)).upper()  # attr-defined
    await bank.read(lambda state: state.totl)  # attr-defined
    same.using(key="k").call(Bank.deposit, 1, 5)  # arg-type
    same.call(Bank.deposit, "x", 5).upper()  # attr-defined
    return await bank.call(Bank.deposit, "x", amount=5) + same.read(lambda state: state.total)
"""


def test_mypy_checks_a_calls_arguments_and_result(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", SDK / ".mypy_cache"]
    done = subprocess.run([*command, "typed.py"], cwd=tmp_path, capture_output=True, text=True)
    found = re.findall(r"^typed.py:(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    lines = enumerate(TYPED.splitlines(), 1)
    expected = [(str(at), line.partition("  # ")[2]) for at, line in lines if "  # " in line]
    assert found == expected, done.stdout + done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_outside_the_checkout_and_runs_the_first_sample(node, tmp_path, source):
    if source == "wheel":
        run(node, sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, SDK)
        (requirement,) = tmp_path.glob("raftsidecar-*.whl")
    else:
        # A repository of the files as they are now, since the checkout may be ahead of its HEAD.
        repository = tmp_path / "repository"
        shutil.copytree(
            SDK, repository / "sdk/python", ignore=shutil.ignore_patterns(".*", "__py*")
        )
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@invalid"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the SDK"]):
            run(node, *git, *step)
        requirement = f"git+{repository.as_uri()}#subdirectory=sdk/python"
    python = tmp_path / "venv/bin/python"
    run(node, sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(node, sys.executable, "-m", "pip", "--python", python, "install", requirement)
    where = run(node, python, "-c", "import raftsidecar; print(raftsidecar.__file__)").stdout
    assert Path(where.strip()).with_name("py.typed").is_file() and where.startswith(str(tmp_path))
    run_sample(node, python, (PAGES["README.md"] or PAGES["docs/python.md"])[0], tmp_path)
