"""Each procedure of docs/runbook.md, as it is written there, with an app calling on each node."""

import re

from conftest import NEW
from fleet import CONFIG, ROOT
from machines import until

BACKUP = "/var/backups/raftsidecar.backup"
SECRET = "/etc/raftsidecar/secret"


def test_every_procedure_has_a_test():
    headings = re.findall("^## (.*)", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert {"test_" + heading.lower().replace(" ", "_") for heading in headings} <= set(globals())


def assert_apps_resume(cluster, acknowledged):
    """Apps are told of the new cluster, and then start with all that had been acknowledged."""
    for name in "abc":
        cluster.wait_for_journal(name, "wrong_cluster", "myapp")
        until(lambda name=name: cluster.report(name)["pid"] != acknowledged[name]["pid"], "an app")
        assert cluster.report(name)["first"][name] >= acknowledged[name]["count"]


def test_grow(cluster):
    cluster["a"].run("raftsidecar snapshot")
    cluster.follow("runbook", "Grow")
    cluster.wait_for_voters("abcd")
    cluster.assert_no_call_failed("abc")


def test_replace_a_node(cluster):
    cluster["c"].run("systemctl stop myapp raftsidecar")
    cluster.follow("runbook", "Grow")
    cluster.follow("runbook", "Replace a node")
    cluster.wait_for_voters("abd")
    cluster.wait_for_journal("d", '"changed":["cluster.seeds"]')
    cluster.assert_no_call_failed("ab")


def test_a_rebuilt_machine_takes_its_own_place(cluster):
    old = cluster.status("c")["id"]
    cluster["c"].run("systemctl stop myapp raftsidecar && rm -r /var/lib/raftsidecar")
    cluster["c"].run("systemctl start raftsidecar")
    cluster.wait_for_voters("abc")
    assert cluster.status("c")["id"] != old
    cluster.assert_no_call_failed("ab")


def test_upgrade(cluster):
    for name in "abc":
        cluster[name].run("rm raftsidecar_*.deb && cp /mnt/new/*.deb .")
    cluster.follow("runbook", "Upgrade")
    cluster.wait_for_voters("abc")
    for name in "abc":
        assert cluster.status(name)["version"] == NEW
        assert cluster[name].unit("UnitFileState") == "enabled"
    cluster.assert_no_call_failed("abc")


def test_rotate_the_secret(cluster):
    cluster["d"].run(f"scp -p machine-a:{SECRET} old")
    for block in range(4):
        cluster.follow("runbook", "Rotate the secret", slice(block, block + 1))
        # A restart makes new links, which must work at every stage.
        cluster["b"].run("systemctl restart raftsidecar")
        cluster.wait_for_voters("abc")
    assert cluster["a"].run(f"cat {SECRET}") != cluster["d"].run("cat old")
    cluster.assert_no_call_failed("abc")

    cluster["d"].run(f"""
        apt-get install -y ./raftsidecar_*.deb
        scp machine-a:{CONFIG} {CONFIG}
        install -o raftsidecar -m 600 old {SECRET}
        systemctl start raftsidecar
    """)
    until(lambda: "secret" in str(cluster.status("d")["notices"]), "the old secret's refusal")
    assert cluster.status("d")["role"] == "joining"


def test_back_up(cluster):
    for _ in range(2):  # the second replaces the first
        cluster.follow("runbook", "Back up")
    assert cluster["a"].run(f"stat --format=%a {BACKUP}") == "600"
    cluster.assert_no_call_failed("abc")


def test_restore(cluster):
    cluster["a"].run("raftsidecar snapshot")
    old, acknowledged = cluster.status("a")["cluster"], cluster.wait_for_calls("abc")
    cluster.follow("runbook", "Back up")
    cluster.follow("runbook", "Restore")
    cluster.wait_for_voters("abc")
    assert cluster.status("c")["cluster"] != old
    assert_apps_resume(cluster, acknowledged)


def test_restore_onto_machines_that_never_ran(cluster):
    acknowledged = cluster.wait_for_calls("abc")
    cluster.follow("runbook", "Back up")
    for name in "abc":
        cluster[name].run("systemctl stop raftsidecar && rm -r /var/lib/raftsidecar")
    cluster.follow("runbook", "Restore")
    cluster.wait_for_voters("abc")
    assert_apps_resume(cluster, acknowledged)


def test_lost_majority(cluster):
    acknowledged = cluster.wait_for_calls("abc")
    cluster["a"].run("raftsidecar propose 1")  # so that a has all of those
    for name in "bc":
        cluster[name].run("systemctl stop raftsidecar")
    until(lambda: cluster.status("a")["leader"] is None, "the loss of the leader")
    cluster.follow("runbook", "Lost majority", slice(2))
    cluster["a"].run("raftsidecar propose 2")
    cluster.follow("runbook", "Lost majority", slice(2, None))
    cluster.wait_for_voters("abc")
    assert_apps_resume(cluster, acknowledged)


def test_full_disk(cluster):
    a = cluster["a"]
    a.run("""
        systemctl stop raftsidecar
        mv /var/lib/raftsidecar data && mkdir /var/lib/raftsidecar
        mount -t tmpfs -o size=256M tmpfs /var/lib/raftsidecar
        cp -aT data /var/lib/raftsidecar
        systemctl start raftsidecar
    """)
    cluster.wait_for_voters("abc")
    a.run("cd /var/lib/raftsidecar; fallocate -l $(($(df --output=avail . | tail -1) - 20000))K x")
    until(lambda: "nearly full" in str(cluster.status("a")["notices"]), "the notice")
    assert "busy" in a.attempt("raftsidecar propose 1 --timeout 2s").stderr
    cluster.follow("runbook", "Full disk")
    assert cluster.status("a")["snapshot_index"] > 0
    a.run("rm /var/lib/raftsidecar/x && raftsidecar propose 2")
    cluster.assert_no_call_failed("abc")


def test_damaged_data(cluster):
    c = cluster["c"]
    c.run("raftsidecar propose '\"spoil this\"'")
    cluster.wait_for_calls("c")
    c.run("""
        systemctl stop raftsidecar
        found=$(grep -HoabF 'spoil this' /var/lib/raftsidecar/segment-*)
        IFS=: read -r file offset _ <<< "$found"
        printf S | dd of="$file" bs=1 seek="$offset" conv=notrunc
    """)
    assert not c.succeeds("systemctl start raftsidecar")
    assert (c.unit("SubState"), c.unit("ExecMainStatus")) == ("failed", "65")
    cluster.wait_for_journal("c", "raftsidecar reset")
    cluster.follow("runbook", "Damaged data")
    cluster.wait_for_voters("abc")
    cluster.assert_no_call_failed("abc")
