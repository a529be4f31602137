"""Builds the package, and gives each test four fresh machines. It needs root."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import pytest
from fleet import ROOT, Fleet
from machines import NAMES, Machine, Network, build_image, host

# Two versions, so that the upgrade is a real one.
OLD, NEW = "0.0.1", "0.0.2"


@pytest.fixture(scope="session")
def image():
    if os.geteuid() != 0:
        pytest.exit("these tests boot containers, so run them as root", 1)
    for tool in ("mmdebstrap", "systemd-nspawn", "ip"):
        if not shutil.which(tool):
            pytest.exit(f"{tool} is missing: install mmdebstrap, systemd-container and iproute2", 1)
    path = Path.home() / ".cache/raftsidecar/systemd-image"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        build_image(path)
    return path


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """What every machine sees at /mnt: both versions of the package, and the app with its SDK."""
    folder = tmp_path_factory.mktemp("shared")
    folder.chmod(0o755)
    target = "linux/" + host("go", "env", "GOHOSTARCH").strip()
    for name, version in (("old", OLD), ("new", NEW)):
        settings = [f"TARGETS={target}", "SDKS=", f"VERSION={version}", f"DIST={folder / name}"]
        host("env", f"--chdir={ROOT}", *settings, "deploy/dist.sh")
    app = folder / "myapp"
    platform = ["--python-version=3.11", "--only-binary=:all:"]  # that of the containers
    install = [sys.executable, "-m", "pip", "install", "--quiet", *platform, f"--target={app}"]
    host(*install, ROOT / "sdk/python")
    shutil.copy(Path(__file__).with_name("app.py"), app / "run")
    return folder


@pytest.fixture
def fleet(image, shared, tmp_path):
    """Bare machines, with the package's file in root's home and the app in /opt."""
    machines = Fleet()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, tmp_path)
        network = Network()
        cleanup.callback(network.destroy)
        for name in NAMES:
            machines[name] = Machine(name, network, image, tmp_path / name, shared)
            cleanup.callback(machines[name].destroy)
        for machine in machines.values():
            machine.wait_for_boot()
            machine.run("cp /mnt/old/*.deb . && ln -s /mnt/myapp /opt/myapp")
        yield machines
        for name in machines:  # pytest shows this only after a failure
            print(f"--- {name}", machines.journal(name)[-5000:], sep="\n")
            print(machines.journal(name, "myapp")[-1500:])


@pytest.fixture
def cluster(fleet):
    """a, b and c as the deployment page leaves them, each with an app that keeps calling."""
    fleet.follow("deployment", "Install")
    fleet.follow("deployment", "Run an app")
    fleet.wait_for_voters("abc")
    fleet.wait_for_calls("abc")
    return fleet
