"""The package and its units under a real systemd."""

import pytest
from fleet import CONFIG
from machines import until

AS_APP = "systemd-run --quiet --wait --pipe -p DynamicUser=yes -p SupplementaryGroups={} "


@pytest.fixture
def single(fleet):
    """Machine a, running as a single node."""
    fleet["a"].run("apt-get install -y ./raftsidecar_*.deb")
    fleet["a"].write(CONFIG, '[node]\ndata_dir = "/var/lib/raftsidecar"\n')
    fleet["a"].run("systemctl enable --now raftsidecar && raftsidecar propose 1")
    return fleet["a"]


def test_installing_starts_nothing_and_an_unconfigured_start_is_not_retried(fleet):
    a = fleet["a"]
    a.run("apt-get install -y ./raftsidecar_*.deb")
    for unit in ("raftsidecar.service", "raftsidecar.socket"):
        assert (a.unit("ActiveState", unit), a.unit("UnitFileState", unit)) == (
            "inactive",
            "disabled",
        )
    assert not a.succeeds("systemctl start raftsidecar")
    assert (a.unit("SubState"), a.unit("ExecMainStatus")) == ("failed", "78")
    fleet.wait_for_journal("a", "raftsidecar keygen")
    assert a.run("ls /var/lib/raftsidecar") == ""

    units = "raftsidecar.service raftsidecar@x.service raftsidecar.socket"
    verified = a.attempt(f"systemd-analyze verify {units} /usr/share/raftsidecar/myapp.service")
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    for unit in units.split()[:2]:
        a.run(f"systemd-analyze security --threshold=20 {unit}")
    plain, template = (
        a.run(f"sed -n '/^Type=/,$p' /usr/lib/systemd/system/raftsidecar{at}.service")
        for at in ("", "@")
    )
    assert plain == template != ""


def test_ready_comes_before_a_majority_and_status_shows_the_role(fleet):
    a = fleet["a"]
    fleet.follow("deployment", "Install", slice(2))
    a.run("chown raftsidecar /etc/raftsidecar/secret && systemctl start raftsidecar")
    assert fleet.status("a")["role"] == "joining"
    until(lambda: "waiting for seed" in a.unit("StatusText"), "the reason in the unit's status")
    assert a.succeeds("curl -sf localhost:7381/healthz")
    assert not a.succeeds("curl -sf localhost:7381/readyz")

    fleet.follow("deployment", "Install", slice(2, None))
    fleet.wait_for_voters("abc")
    leader = fleet[fleet.status("a")["leader"]]
    until(lambda: leader.unit("StatusText").startswith("leader"), "the role in the unit's status")
    assert "\nprocess_open_fds " in a.run("curl -sf localhost:7381/metrics")


def test_an_app_of_another_user_gets_the_socket_and_nothing_else(cluster):
    a, as_app = cluster["a"], AS_APP.format("raftsidecar")
    assert cluster.report("a")["uid"] not in (0, int(a.run("id -u raftsidecar")))
    a.run(as_app + "raftsidecar propose 1")
    assert "forbidden" in a.attempt(as_app + "raftsidecar transfer").stderr
    for command in ("cat /etc/raftsidecar/secret", "ls /var/lib/raftsidecar"):
        assert "Permission denied" in a.attempt(as_app + command).stderr
    assert not a.succeeds(AS_APP.format("users") + "raftsidecar status")
    assert a.run("cat /etc/raftsidecar/secret") not in cluster.journal("a")


def test_a_restarting_app_leaves_a_stopped_daemon_down(single):
    single.run("cp /usr/share/raftsidecar/myapp.service /etc/systemd/system/")
    single.run("systemctl stop raftsidecar && systemctl restart myapp")
    assert single.unit("ActiveState") == "inactive"


def test_http_from_another_machine_needs_the_token(fleet, single):
    single.run(f"""
        raftsidecar keygen > /etc/raftsidecar/token && chown raftsidecar /etc/raftsidecar/token
        printf '[http]\\nlisten = ":7381"\\ntoken_file = "token"\\n' >> {CONFIG}
        systemctl restart raftsidecar
    """)
    token = single.run("cat /etc/raftsidecar/token")

    def code(path, options=""):
        return fleet["b"].run(f"curl -so answer -w '%{{http_code}}' {options} machine-a:7381{path}")

    assert (code("/healthz"), code("/"), code("/metrics")) == ("200", "401", "401")
    assert code("/", f"--user anyone:{token}") == "200"
    assert code("/v1/wait?index=1", f"--oauth2-bearer {token}") == "200"
    assert code("/v1/wait?index=99\\&timeout_ms=50", f"--oauth2-bearer {token}") == "504"


def test_the_socket_can_go_to_another_group(single):
    single.run(f"printf '[ipc]\\ngroup = \"users\"\\n' >> {CONFIG}")
    override = "/etc/systemd/system/raftsidecar.service.d/override.conf"
    single.write(override, "[Service]\nSupplementaryGroups=users\n")
    single.run("systemctl daemon-reload && systemctl restart raftsidecar")
    single.run(AS_APP.format("users") + "raftsidecar propose 2")
    assert not single.succeeds(AS_APP.format("raftsidecar") + "raftsidecar status")


def test_reload_applies_a_good_file_and_fails_on_a_bad_one(fleet, single):
    process = single.unit("MainPID")
    single.run(f"printf '[logging]\\nlevel = \"debug\"\\n' >> {CONFIG}")
    single.run("systemctl reload raftsidecar")
    fleet.wait_for_journal("a", '"changed":["logging.level"]')
    single.run(f"echo 'levle = 1' >> {CONFIG}")
    assert not single.succeeds("systemctl reload raftsidecar")
    single.run("raftsidecar propose 2")
    assert single.unit("MainPID") == process
    single.run("systemctl stop raftsidecar")
    assert (single.unit("ActiveState"), single.unit("ExecMainStatus")) == ("inactive", "0")


def test_a_crashed_or_stuck_daemon_is_restarted(fleet, single):
    override = "/etc/systemd/system/raftsidecar.service.d/override.conf"
    single.write(override, "[Service]\nWatchdogSec=4s\n")
    single.run("systemctl daemon-reload && systemctl restart raftsidecar")

    def last_fed():
        return int(single.unit("WatchdogTimestampMonotonic"))

    started = last_fed()
    until(lambda: last_fed() > started + 5_000_000, "the watchdog to be fed past its interval")
    assert single.unit("NRestarts") == "0"
    for restarts, signal in enumerate(("KILL", "STOP"), 1):
        single.run(f"systemctl kill --signal={signal} raftsidecar")
        wanted = (str(restarts), "running")
        until(lambda w=wanted: (single.unit("NRestarts"), single.unit("SubState")) == w, "restart")
    fleet.wait_for_journal("a", "Watchdog timeout")
    assert '"command":1' in single.run("raftsidecar log --json")


def test_the_secret_as_a_credential(cluster):
    cluster.follow("deployment", "The secret as a credential")
    assert not cluster["a"].succeeds("runuser -u raftsidecar cat /etc/raftsidecar/secret")
    cluster.wait_for_voters("abc")
    cluster["a"].run("systemctl reload raftsidecar")
    cluster.wait_for_journal("a", "reloaded the configuration")
    cluster.assert_no_call_failed("abc")


def test_socket_activation_survives_restarts_and_starts_the_daemon(fleet, single):
    fleet.follow("deployment", "Socket activation")
    inode = "stat --format='%i %a %G' /run/raftsidecar/raftsidecar.sock"
    before = single.run(inode)
    single.run("systemctl restart raftsidecar && systemctl stop raftsidecar")
    assert single.run(inode) == before
    assert before.endswith(" 660 raftsidecar")
    single.run(AS_APP.format("raftsidecar") + "raftsidecar propose 2")
    assert single.unit("ActiveState") == "active"


def test_a_second_cluster_on_the_host_and_removal(fleet, single):
    fleet.follow("deployment", "Several clusters on one host")
    billing = "--socket /run/raftsidecar-billing/raftsidecar.sock"
    single.run(f"raftsidecar propose 2 {billing}")
    [only] = single.run(f"raftsidecar log --json {billing}").splitlines()
    assert '"command":2' in only

    single.run("apt-get purge -y raftsidecar")
    assert not single.succeeds("grep -qx raftsidecar /proc/[0-9]*/comm")
    assert single.run("find /etc/systemd -name 'raftsidecar*'") == ""
    single.run("ls /var/lib/raftsidecar/state.db /var/lib/raftsidecar-billing/state.db")


def test_the_binary_runs_unprivileged_in_an_empty_root(fleet):
    """As the container section has it: one file, and settings from the environment alone."""
    fleet["a"].run("tar -xf /mnt/old/*.tar.gz && ./raftsidecar keygen > secret")
    for name in "ab":
        fleet[name].run("""
            mkdir -p /scratch/data /scratch/run/raftsidecar
            tar -xf /mnt/old/*.tar.gz -C /scratch raftsidecar
            scp -p machine-a:secret /scratch
            chown 7380 /scratch/data /scratch/run/raftsidecar /scratch/secret
            systemd-run --unit=raftsidecar -E RAFTSIDECAR_NODE_DATA_DIR=/data/raftsidecar \
                -E RAFTSIDECAR_CLUSTER_SECRET_FILE=/secret \
                -E RAFTSIDECAR_CLUSTER_SEEDS=10.77.0.1:7380,10.77.0.2:7380 \
                chroot --userspec=7380:7380 /scratch /raftsidecar run
        """)
    until(lambda: fleet["a"].succeeds("chroot /scratch /raftsidecar propose 7"), "a commit")
    assert '"command":7' in fleet["b"].run("chroot /scratch /raftsidecar log --json")
