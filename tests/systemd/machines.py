"""Debian machines with a real systemd: containers on a network of their own, with no route out."""

import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

NAMES = "abcd"
PACKAGES = "systemd,systemd-sysv,dbus,python3,curl,openssh-server,openssh-client"


def host(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return result


def address_of(name):
    return f"10.77.0.{NAMES.index(name) + 1}"


def build_image(image):
    """A minimal Debian 12 in which root can ssh to every copy."""
    partial = image.with_suffix(".partial")
    host("rm", "-rf", "--one-file-system", partial)
    host("mmdebstrap", "--quiet", "--variant=apt", f"--include={PACKAGES}", "bookworm", partial)
    keys = partial / "root/.ssh"
    keys.mkdir(mode=0o700, exist_ok=True)
    host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / "id_ed25519")
    (keys / "authorized_keys").write_text((keys / "id_ed25519.pub").read_text())
    (keys / "known_hosts").write_text(
        "* " + (partial / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
    )
    hosts = "".join(f"{address_of(name)} {name} machine-{name}\n" for name in NAMES)
    (partial / "etc/hosts").write_text("127.0.0.1 localhost\n" + hosts)
    (partial / "etc/resolv.conf").write_text("")
    (partial / "etc/hostname").unlink(missing_ok=True)
    partial.rename(image)


class Machine:
    """One container. It writes to a private overlay, and has `shared` at /mnt, read-only."""

    def __init__(self, name, network, image, folder, shared):
        self.name = name
        self.namespace = network.add(name)
        cgroups = host(
            "findmnt", "--types=cgroup2", "--first-only", "--noheadings", "--output=TARGET"
        ).strip()
        self.cgroup = Path(cgroups) / self.namespace
        for part in ("upper", "work", "root"):
            (folder / part).mkdir(parents=True)
        self.console = folder / "console"
        # The mounts are private to this process. The first gives systemd a unified hierarchy on
        # any host, so nspawn needs no systemd outside.
        script = """
            mount --bind "$1" /sys/fs/cgroup
            mkdir "/sys/fs/cgroup/$2" && echo $$ > "/sys/fs/cgroup/$2/cgroup.procs"
            mount -t tmpfs tmpfs /run/systemd
            mount -t overlay overlay -o "lowerdir=$3,upperdir=upper,workdir=work" root
            exec systemd-nspawn --boot --directory=root --register=no --keep-unit --console=pipe \
                --machine="$2" --hostname="$4" --network-namespace-path="/run/netns/$2" \
                --resolv-conf=off --link-journal=no --bind-ro="$5:/mnt"
        """
        with self.console.open("w") as console:
            self.process = subprocess.Popen(
                [
                    "unshare",
                    "--mount",
                    "sh",
                    "-ec",
                    script,
                    "sh",
                    cgroups,
                    self.namespace,
                    image,
                    name,
                    shared,
                ],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )

    def wait_for_boot(self):
        def init():
            assert self.process.poll() is None, self.console.read_text()
            processes = self.cgroup / "payload/init.scope/cgroup.procs"
            return processes.exists() and processes.read_text().split()

        self.init = min(map(int, until(init, f"systemd on {self.name}")))
        until(
            lambda: self.succeeds("systemctl is-active multi-user.target ssh"),
            f"{self.name} to boot",
        )

    def attempt(self, script, stdin=""):
        environment = ["PATH=/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8"]
        enter = [
            "nsenter",
            f"--target={self.init}",
            "--all",
            "env",
            "-i",
            "--chdir=/root",
            *environment,
        ]
        command = [*enter, "bash", "-e", "-o", "pipefail", "-c", script]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=180, check=False
        )

    def run(self, script, stdin=""):
        result = self.attempt(script, stdin)
        print(f"[{self.name}] {script}\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
        assert result.returncode == 0, f"on {self.name}: {script}\n{result.stderr}"
        return result.stdout.strip()

    def succeeds(self, script):
        return self.attempt(script).returncode == 0

    def write(self, path, text):
        self.run(f"install -D -m 644 /dev/stdin {shlex.quote(path)}", text)

    def unit(self, key, name="raftsidecar"):
        return self.attempt(f"systemctl show --value --property={key} {name}").stdout.strip()

    def destroy(self):
        if self.cgroup.exists():
            (self.cgroup / "cgroup.kill").write_text("1")
            until(
                lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text(),
                f"{self.name} to end",
            )
            for folder, _, _ in os.walk(self.cgroup, topdown=False):
                os.rmdir(folder)
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()


class Network:
    """A bridge in a namespace of its own, so the host's network is never touched."""

    def __init__(self):
        self.hub = f"raftsidecar-test-{os.getpid()}"
        self.namespaces = [self.hub]
        host("ip", "netns", "add", self.hub)
        host("ip", "-n", self.hub, "link", "add", "hub", "up", "type", "bridge")

    def add(self, name):
        namespace = f"{self.hub}-{name}"
        host("ip", "netns", "add", namespace)
        self.namespaces.append(namespace)
        port = f"to-{name}"
        host(
            "ip",
            "-n",
            self.hub,
            "link",
            "add",
            port,
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            namespace,
        )
        host("ip", "-n", self.hub, "link", "set", port, "master", "hub", "up")
        host("ip", "-n", namespace, "address", "add", f"{address_of(name)}/24", "dev", "eth0")
        host("ip", "-n", namespace, "link", "set", "eth0", "up")
        host("ip", "-n", namespace, "link", "set", "lo", "up")
        return namespace

    def destroy(self):
        for namespace in self.namespaces:
            host("ip", "netns", "delete", namespace)
