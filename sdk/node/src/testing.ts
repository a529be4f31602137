/** A throwaway cluster of real daemons on loopback, for tests. */

import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Status } from "./protocol.js";
import { type ConnectOptions, connect, type Sidecar } from "./sidecar.js";

const START_TIMEOUT_MS = 60_000;
const POLL_MS = 25;
const KEPT_LOG_CHARACTERS = 64 * 1024;

export interface ClusterOptions {
  /** How many daemons. The default is 3. */
  nodes?: number;
  /** The daemon's program. The default is `RAFTSIDECAR_BIN`, then `raftsidecar` on the PATH. */
  binary?: string;
  /** More of the daemon's configuration, such as `{ log: { snapshot_after: "64KiB" } }`. */
  config?: Record<string, Record<string, string | number | boolean>>;
}

/** Starts a cluster, and resolves once every node is ready. */
export async function startCluster(options: ClusterOptions = {}): Promise<TestCluster> {
  const { nodes = 3, binary = process.env.RAFTSIDECAR_BIN || "raftsidecar", config = {} } = options;
  if (!Number.isInteger(nodes) || nodes < 1) throw new RangeError("nodes must be 1 or more");
  const seeds: string[] = [];
  while (nodes > 1 && seeds.length < nodes) {
    const address = `127.0.0.1:${await freePort()}`;
    if (!seeds.includes(address)) seeds.push(address);
  }
  const folder = mkdtempSync(join(tmpdir(), "raftsidecar-"));
  writeFileSync(join(folder, "secret"), `${randomBytes(32).toString("hex")}\n`, { mode: 0o600 });
  const members = Array.from({ length: nodes }, (_, i) => {
    const name = `n${i + 1}`;
    const sections: Record<string, object> = {
      node: { name, data_dir: name },
      ipc: { socket: `${name}.sock` },
      ...(nodes > 1 && { cluster: { listen: seeds[i], seeds, secret_file: "secret" } }),
    };
    for (const [section, keys] of Object.entries(config))
      sections[section] = { ...sections[section], ...keys };
    writeFileSync(join(folder, `${name}.toml`), toToml(sections));
    return new TestNode(name, folder, binary);
  });
  const cluster = new TestCluster(folder, members);
  try {
    await Promise.all(members.map((node) => node.start()));
    await poll("every node to be ready", members, async () => {
      const statuses = await Promise.all(members.map((node) => node.status()));
      return statuses.every((status) => status.ready) || undefined;
    });
  } catch (error) {
    await cluster.close();
    throw error;
  }
  return cluster;
}

export class TestCluster {
  readonly folder: string;
  readonly nodes: readonly TestNode[];

  /** @internal */
  constructor(folder: string, nodes: TestNode[]) {
    this.folder = folder;
    this.nodes = nodes;
    if (openClusters.size === 0) process.on("exit", removeOpenClusters);
    openClusters.add(this);
  }

  /** Waits until the running nodes agree on a leader among them, and gives it. */
  leader(): Promise<TestNode> {
    return poll("a leader", this.nodes, async () => {
      const running = this.nodes.filter((node) => node.running);
      const named = new Set(
        await Promise.all(running.map(async (node) => (await node.status()).leader)),
      );
      return named.size === 1 ? running.find((node) => named.has(node.name)) : undefined;
    });
  }

  /** Closes the clients that its nodes made, kills the daemons and removes their data. */
  async close(): Promise<void> {
    await Promise.all(this.nodes.map((node) => node.closeClients()));
    await Promise.all(this.nodes.map((node) => node.kill()));
    rmSync(this.folder, { recursive: true, force: true });
    openClusters.delete(this);
    if (openClusters.size === 0) process.off("exit", removeOpenClusters);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

export class TestNode {
  readonly name: string;
  readonly socket: string;
  readonly configFile: string;
  /** The end of what the daemon has logged. */
  log = "";
  readonly #binary: string;
  readonly #clients: Sidecar[] = [];
  #process: ChildProcess | undefined;
  #exited: Promise<unknown> = Promise.resolve();
  #paused = false;

  /** @internal */
  constructor(name: string, folder: string, binary: string) {
    this.name = name;
    this.socket = join(folder, `${name}.sock`);
    this.configFile = join(folder, `${name}.toml`);
    this.#binary = binary;
  }

  /** Whether the daemon is alive and not paused. */
  get running(): boolean {
    return this.#process !== undefined && !this.#paused;
  }

  /** Connects a client, which the cluster's `close` closes. */
  async connect(options: ConnectOptions = {}): Promise<Sidecar> {
    const client = await connect({ ...options, socket: this.socket });
    this.#clients.push(client);
    return client;
  }

  async status(): Promise<Status> {
    const client = await connect({ socket: this.socket, timeoutMs: START_TIMEOUT_MS });
    return client.status().finally(() => client.close());
  }

  /** Starts the daemon again, with its data, and resolves once it answers. */
  async start(): Promise<void> {
    if (this.#process) throw new Error(`${this.name} is started already`);
    // The daemon takes settings from these variables, and a test's must come from its own file.
    const env = Object.fromEntries(
      Object.entries(process.env).filter(([key]) => !key.startsWith("RAFTSIDECAR_")),
    );
    const child = spawn(this.#binary, ["run", "--config", this.configFile], {
      env,
      stdio: ["ignore", "pipe", "pipe"],
    });
    for (const output of [child.stdout, child.stderr]) {
      output.setEncoding("utf8").on("data", (text: string) => {
        this.log = (this.log + text).slice(-KEPT_LOG_CHARACTERS);
      });
    }
    const ended = new AbortController();
    child.on("error", (cause) => {
      ended.abort(
        new Error(`cannot run ${this.#binary}; set RAFTSIDECAR_BIN to the daemon`, { cause }),
      );
    });
    this.#process = child;
    this.#exited = new Promise((resolve) => child.on("close", resolve)).then((status) => {
      this.#process = undefined;
      this.#paused = false;
      ended.abort(new Error(`${this.name} exited with status ${status}:\n${this.log}`));
    });
    try {
      const client = await connect({
        socket: this.socket,
        timeoutMs: START_TIMEOUT_MS,
        signal: ended.signal,
      });
      await client.close();
    } catch (error) {
      throw ended.signal.reason ?? error;
    }
  }

  /** Ends the daemon with SIGKILL, as a crash would. */
  async kill(): Promise<void> {
    this.#process?.kill("SIGKILL");
    await this.#exited;
  }

  /** Ends the daemon with SIGTERM, so that it hands over first. */
  async stop(): Promise<void> {
    this.#process?.kill("SIGTERM");
    this.resume();
    await this.#exited;
  }

  /** Freezes the daemon with SIGSTOP. To the others it is as if its network were cut. */
  pause(): void {
    this.#paused = this.#process?.kill("SIGSTOP") ?? false;
  }

  resume(): void {
    this.#process?.kill("SIGCONT");
    this.#paused = false;
  }

  /** @internal */
  async closeClients(): Promise<void> {
    await Promise.all(this.#clients.splice(0).map((client) => client.close()));
  }
}

const openClusters = new Set<TestCluster>();

function removeOpenClusters(): void {
  for (const cluster of openClusters) {
    for (const node of cluster.nodes) void node.kill();
    rmSync(cluster.folder, { recursive: true, force: true, maxRetries: 3 });
  }
}

async function poll<Value>(
  what: string,
  nodes: readonly TestNode[],
  probe: () => Promise<Value | undefined>,
): Promise<Value> {
  for (
    const deadline = performance.now() + START_TIMEOUT_MS;
    performance.now() < deadline;
    await sleep(POLL_MS)
  ) {
    const value = await probe();
    if (value !== undefined) return value;
  }
  const logs = nodes.map((node) => `--- ${node.name}\n${node.log.slice(-4096)}`);
  throw new Error(`timed out waiting for ${what}\n${logs.join("\n")}`);
}

/** A port that is free for TCP and UDP, below those that the system hands out while a node is down. */
async function freePort(): Promise<number> {
  for (let attempts = 1; ; attempts++) {
    const port = randomInt(10_000, 32_000);
    const tcp = createServer().listen(port, "127.0.0.1");
    const udp = createSocket("udp4").bind(port, "127.0.0.1");
    const outcomes = await Promise.allSettled([once(tcp, "listening"), once(udp, "listening")]);
    await Promise.all([once(tcp.close(), "close"), once(udp.close(), "close")]);
    const failure = outcomes.find((outcome) => outcome.status === "rejected");
    if (!failure) return port;
    if (attempts === 100) throw failure.reason;
  }
}

// JSON's strings, numbers, booleans and arrays are TOML's too.
function toToml(sections: Record<string, object>): string {
  const lines = Object.entries(sections).flatMap(([section, keys]) => [
    `[${section}]`,
    ...Object.entries(keys).map(([key, value]) => `${key} = ${JSON.stringify(value)}`),
  ]);
  return `${lines.join("\n")}\n`;
}
