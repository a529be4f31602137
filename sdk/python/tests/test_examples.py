import http.client
import json
import re
import signal
import sys
from contextlib import closing
from urllib.parse import quote

import pytest
from support import EXAMPLES, compact, eventually, filler, run

import raftsidecar

SERVERS = {"python": EXAMPLES / "kv/server.py", "node": EXAMPLES / "kv/server.mjs"}


def serve(spawn, node, language):
    server = spawn(node, SERVERS[language], 0)
    server.port = int(server.expect("listening on http://127.0.0.1:"))
    return server


def request(server, method, path, body=None, key=None):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.request(method, path, body, {"Idempotency-Key": key} if key else {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_demo(node):
    assert run(node, EXAMPLES / "demo/demo.py").stdout.endswith("All 6 apps agree.\n")


def test_kv_in_a_mixed_cluster(cluster, spawn):
    python, node = (serve(spawn, *pair) for pair in zip(cluster.nodes, SERVERS, strict=False))
    for turn, (writer, reader) in enumerate([(python, node), (node, python)], 1):
        for key in ("__proto__", "a/b", quote("é ?")):
            assert request(writer, "PUT", f"/kv/{key}", "\ufeffblü".encode()) == (204, "")
            assert request(reader, "GET", f"/kv/{key}") == (200, "\ufeffblü")
            assert [request(s, "DELETE", f"/kv/{key}")[0] for s in (reader, writer)] == [204, 404]
        for server in (writer, reader):
            assert request(server, "POST", "/counters/n", key=f"k{turn}") == (200, str(turn))
        assert request(reader, "POST", "/counters/other", key=f"k{turn}")[0] == 422
        assert request(writer, "PUT", "/kv/a", b"\xff")[0] == 400
        assert request(writer, "GET", "/kv/")[0] == 404
        assert request(writer, "DELETE", "/counters/n")[0] == 405
        leader = cluster.leader()
        leader.kill()
        leader.start()


@pytest.mark.parametrize(("first", "second"), [("python", "node"), ("node", "python")])
def test_snapshot_is_restored_by_the_other_language(node, spawn, first, second):
    values = {"__proto__": "a", "10": "b", "9": "c", "é": "\ufeff" + "😀" * 100}
    server = serve(spawn, node, first)
    for key, value in values.items():
        assert request(server, "PUT", f"/kv/{quote(key)}", value.encode())[0] == 204
    assert request(server, "POST", "/counters/n", key="k") == (200, "1")
    assert request(server, "POST", "/counters/n") == (200, "2")
    compact(node, filler)
    server.kill()

    server = serve(spawn, node, second)
    assert node.status()["counters"]["restores"] == 1
    for key, value in values.items():
        assert request(server, "GET", f"/kv/{quote(key)}") == (200, value)
    assert request(server, "POST", "/counters/n", key="k") == (200, "1")
    assert request(server, "POST", "/counters/n") == (200, "3")


def test_dictionary_values_stay_exact_through_a_node_snapshot(node, spawn):
    value = {"10": 1.0, "9": (2**70, {1: b""})}
    with raftsidecar.sync.connect(node.socket) as sidecar:
        shared = sidecar.dictionary()
        version = shared.set("__proto__", value)
        shared.close()
        script = f"""
            import {{ createRequire }} from "node:module";
            const require = createRequire({json.dumps(str(EXAMPLES / "package.json"))});
            const sidecar = await require("raftsidecar").connect();
            await (await sidecar.dictionary()).set("from node", new Set([1]));
            console.log("ready");
        """
        spawn(node, "node", "--input-type=module", "-e", script).expect("ready")
        compact(node, filler)
        shared = sidecar.dictionary()
        assert repr(shared.item("__proto__")) == repr(raftsidecar.Item(value, version))
        assert shared.get("from node") == {1}


def test_retry_gets_the_first_result_from_any_gunicorn_worker(cluster, spawn):
    options = "--preload --workers 4 --bind 127.0.0.1:0 --no-control-socket --access-logfile -"
    command = [*options.split(), "--access-logformat", "served by %(p)s", "server:app"]
    gunicorn = [sys.executable, "-m", "gunicorn", "--chdir", EXAMPLES / "kv", *command]
    servers = [spawn(node, *gunicorn) for node in cluster.nodes]
    for server in servers:
        server.port = int(server.expect("Listening at: http://127.0.0.1:").split()[0])
    assert request(servers[0], "POST", "/counters/n", key="order-17") == (200, "1")
    assert request(servers[1], "POST", "/counters/n") == (200, "2")
    servers[0].expect("served by")
    servers[1].expect("served by")
    for server in servers:
        workers = set()

        def all_have_answered(server=server, workers=workers):
            assert request(server, "POST", "/counters/n", key="order-17") == (200, "1")
            workers.add(server.expect("served by"))
            return len(workers) == 4

        eventually(all_have_answered)
    assert request(servers[2], "GET", "/counters/n") == (200, "2")


def test_job_goes_to_another_worker_when_its_lease_runs_out(node, spawn):
    jobs = EXAMPLES / "job_queue/jobs.py"
    stuck = spawn(node, jobs, "work", "--lease", 0.3, "--seconds", 600)
    run(node, jobs, "add", "first", "second")
    assert stuck.expect("started ") == "'first', attempt 1"
    stuck.kill()
    worker = spawn(node, jobs, "work", "--lease", 0.3, "--seconds", 0)
    assert {worker.expect("finished "), worker.expect("finished ")} == {"'first'", "'second'"}
    assert "started 'first', attempt 2" in worker.seen


def test_sqlite_resumes_from_its_index_and_a_new_copy_restores(node, spawn, tmp_path):
    def ledger(file, *args):
        output = run(node, EXAMPLES / "sqlite/ledger.py", tmp_path / file, *args).stdout
        resumed, balances = output.splitlines()
        return int(resumed.split()[-1]), json.loads(balances)

    assert ledger("a.db", "--deposit", "ann", 5) == (0, {"ann": 5})
    resumed, balances = ledger("a.db", "--deposit", "ann", 2)
    assert resumed > 0 and balances == {"ann": 7}
    follower = spawn(node, EXAMPLES / "sqlite/ledger.py", tmp_path / "a.db", "--follow")
    follower.expect('{"ann": 7}')
    compact(node, filler)
    follower.kill()
    assert ledger("b.db", "--deposit", "bob", 1) == (0, {"ann": 7, "bob": 1})
    assert ledger("a.db")[1] == {"ann": 7, "bob": 1}


def test_paused_singleton_is_replaced_and_writes_no_more(node, spawn):
    first = spawn(node, EXAMPLES / "singleton/worker.py", 1000)
    first.expect("wrote a report")
    first.popen.send_signal(signal.SIGSTOP)
    second = spawn(node, EXAMPLES / "singleton/worker.py", 60_000)
    token = int(re.search(r"token (\d+)", second.expect("working on"))[1])
    second.expect("wrote a report")
    first.popen.send_signal(signal.SIGCONT)
    first.expect("stopped:")
    with raftsidecar.sync.connect(node.socket) as sidecar:
        reports = [entry.command["report"] for entry in sidecar.entries(follow=False)]
    assert reports == sorted(reports) and reports[0] < reports[-1] == token
