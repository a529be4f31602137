// Real daemons on loopback, driven through the command line.

import { execFile, spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";

const BINARY = process.env.RAFTSIDECAR_BIN ?? "raftsidecar";

const command = async (...args) => (await promisify(execFile)(BINARY, args)).stdout.trim();

export async function until(what, condition) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const result = await condition();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${what}`);
    await pause(50);
  }
}

// Below the range that the kernel hands to outgoing connections, so a port stays free while its node is down.
async function freePorts(count) {
  const ports = [];
  for (let port = 10_000 + (process.pid % 1000) * 20; ports.length < count; port++) {
    const sockets = [createServer().listen(port, "127.0.0.1"), createSocket("udp4").bind(port, "127.0.0.1")];
    const bound = await Promise.allSettled(sockets.map((socket) => once(socket, "listening")));
    await Promise.all(sockets.map((socket) => new Promise((resolve) => socket.close(resolve))));
    if (bound.every((result) => result.status === "fulfilled")) ports.push(port);
  }
  return ports;
}

class Node {
  children = [];
  output = "";

  constructor(name, folder, httpPort) {
    this.name = name;
    this.config = `${folder}.toml`;
    this.socket = `${folder}.sock`;
    this.url = `http://127.0.0.1:${httpPort}/`;
  }

  spawn(...args) {
    const child = spawn(BINARY, args, { env: { ...process.env, RAFTSIDECAR_SOCKET: this.socket }, stdio: ["pipe", "ignore", "pipe"] });
    child.stderr.on("data", (data) => (this.output += data));
    child.stdin.on("error", () => {}); // it was killed
    this.children.push(child);
    return child;
  }

  start() {
    this.spawn("run", "--config", this.config);
  }

  /** Follows the log and writes to it, until the node is killed. */
  load() {
    this.spawn("log", "--follow");
    const writer = this.spawn("propose", "-");
    const timer = setInterval(() => writer.stdin.write('{"add":1}\n'.repeat(20)), 10);
    writer.once("exit", () => clearInterval(timer));
  }

  async kill() {
    const running = this.children.splice(0).filter((child) => child.exitCode === null && child.signalCode === null);
    await Promise.all(running.map((child) => child.kill("SIGKILL") && once(child, "exit")));
  }

  async ask(what) {
    return JSON.parse(await command(what, "--json", "--socket", this.socket));
  }
}

/** Starts one daemon for each name, and ends them with the test. */
export async function startCluster(test, names, { withToken = false } = {}) {
  const folder = await mkdtemp("/tmp/dashboard-"); // short enough for a socket's path
  const ports = await freePorts(2 * names.length);
  const seeds = names.map(() => `127.0.0.1:${ports.pop()}`);
  const nodes = names.map((name, position) => new Node(name, join(folder, String(position)), ports[position]));
  test.after(async () => {
    await Promise.all(nodes.map((node) => node.kill()));
    await rm(folder, { recursive: true });
  });
  const token = await command("keygen");
  await writeFile(join(folder, "token"), token, { mode: 0o600 });
  await writeFile(join(folder, "secret"), await command("keygen"), { mode: 0o600 });
  for (const [position, node] of nodes.entries()) {
    const lines = [
      `node = { name = ${JSON.stringify(node.name)}, data_dir = "data-${position}" }`,
      `ipc.socket = "${node.socket}"`,
      `http.listen = "${new URL(node.url).host}"`,
      'raft.election_timeout = "1s"', // so that a busy browser does not unseat a leader
      withToken && 'http.token_file = "token"',
      names.length > 1 && `cluster = { listen = "${seeds[position]}", seeds = ${JSON.stringify(seeds)}, secret_file = "secret" }`,
    ];
    await writeFile(node.config, lines.filter(Boolean).join("\n"));
    node.start();
  }
  const ready = (node) => fetch(`${node.url}readyz`).then((response) => response.ok, () => false);
  for (const node of nodes) {
    await until(`${node.name} to be ready`, () => ready(node)).catch((error) => {
      throw new Error(`${error.message}\n${node.output}`);
    });
  }
  return { nodes, token };
}
