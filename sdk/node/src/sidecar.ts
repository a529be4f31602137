import { EventEmitter } from "node:events";
import { resolve } from "node:path";
import { type Batch, type Terms, termsOf, type WriteOptions } from "./batch.js";
import { Dictionary, type DictionaryOptions } from "./class/dictionary.js";
import { type CommandName, Replica, type ReplicateOptions } from "./class/replica.js";
import { budgetOf, checkTimeout, Deadlines, type WaitOptions } from "./deadlines.js";
import { type EntriesOptions, readEntries } from "./entries.js";
import { RaftSidecarError } from "./errors.js";
import type { Entry } from "./inbox.js";
import { type Endpoint, Link } from "./link.js";
import { Lock, type LockOptions } from "./lock.js";
import { Attachment, type AttachOptions, type StateMachine } from "./machine.js";
import { Progress } from "./progress.js";
import { Proposer } from "./proposer.js";
import { checkIndex, checkName, type RoleState, type Status, toMilliseconds } from "./protocol.js";
import { ReadIndex } from "./read-index.js";
import { Encoder } from "./values/encode.js";
import { TypeRegistry, type Types } from "./values/model.js";

const DEFAULT_SOCKET = "/run/raftsidecar/raftsidecar.sock";
const DEFAULT_TIMEOUT_MS = 15_000;
const MAX_SOCKET_PATH_BYTES = process.platform === "darwin" ? 103 : 107;
const OUTAGE_WARNING_MS = 5000;
const RELEASE_ON_CLOSE_MS = 2000;

export interface ConnectOptions {
  /** The daemon's socket. The default is `RAFTSIDECAR_SOCKET`, then /run/raftsidecar/raftsidecar.sock. */
  socket?: string;
  /** What `raftsidecar status` calls this app. */
  name?: string;
  /** How long to wait for the daemon now, and the default for each operation later: 15 seconds. */
  timeoutMs?: number;
  /** Cancels the wait for the daemon. */
  signal?: AbortSignal;
  /** The classes whose instances `propose` may write, and `entries` and `attach` read. */
  types?: Types;
}

export interface ProposeOptions extends WriteOptions {
  /** When the event happened, for `since` and `until`. */
  eventTime?: Date | number;
}

export interface ProposeManyOptions extends WriteOptions {
  /** One for each command. */
  eventTimes?: readonly (Date | number | null | undefined)[];
}

export interface WaitForIndexOptions extends WaitOptions {
  /** A node's name or ID. The default is this one. */
  node?: string;
  /** `applied` waits for that node's replicas too. The default is `committed`. */
  level?: "committed" | "applied";
}

export interface SidecarEvents {
  /** This node's role, leader or term has changed. */
  role: [role: RoleState];
  disconnect: [];
  reconnect: [];
  /** Something is wrong, and work goes on. With no listener, it becomes a process warning. */
  warning: [warning: RaftSidecarError];
  /** A replica, or the whole client, has stopped for good. With no listener, the process ends. */
  error: [error: RaftSidecarError];
}

/** Connects to the daemon on this machine, waiting for it to start if need be. */
export function connect(options: ConnectOptions = {}): Promise<Sidecar> {
  return Sidecar.start(options);
}

/** A client of one daemon. It reconnects and resends by itself, and keeps the process alive until `close`. */
export class Sidecar extends EventEmitter<SidecarEvents> {
  readonly #endpoint: Endpoint;
  readonly #types: TypeRegistry;
  readonly #terms: Terms;
  readonly #link: Link;
  readonly #proposer: Proposer<unknown, undefined>;
  readonly #readIndex: ReadIndex;
  /** Locks have a connection of their own, so that a renewal never waits behind commands. */
  #lockLink: Link | undefined;
  readonly #locks = new Set<Lock>();
  readonly #attachments = new Set<Attachment>();
  #role: RoleState = { role: "joining", leader: null, term: 0 };
  #outage: NodeJS.Timeout | undefined;

  /** @internal */
  static async start(options: ConnectOptions): Promise<Sidecar> {
    const sidecar = new Sidecar(options);
    const link = sidecar.#link;
    const greeting = new Progress(link);
    link.observe({ role: () => greeting.advance(1) });
    try {
      await greeting.until(() => link.role, budgetOf(options, DEFAULT_TIMEOUT_MS), "the daemon");
    } catch (error) {
      await sidecar.close();
      throw error;
    }
    sidecar.#role = link.role ?? sidecar.#role;
    sidecar.#watch();
    return sidecar;
  }

  private constructor(options: ConnectOptions) {
    super();
    if (typeof options !== "object")
      throw new TypeError("give the path as connect({ socket: path })");
    this.#endpoint = {
      path: socketPath(options.socket),
      name: options.name === undefined ? undefined : checkName("name", options.name),
      timeoutMs: checkTimeout(options.timeoutMs ?? DEFAULT_TIMEOUT_MS),
      deadlines: new Deadlines(),
      links: new Set(),
      cluster: undefined,
      failure: undefined,
      // Listeners run on a tick of their own, so that one that throws cannot break a connection.
      warn: (warning) =>
        process.nextTick(() => this.emit("warning", warning) || process.emitWarning(warning)),
      report: (error) => process.nextTick(() => this.emit("error", error)),
    };
    this.#types = new TypeRegistry(options.types);
    this.#terms = termsOf({}, this.#endpoint.timeoutMs);
    this.#link = new Link(this.#endpoint);
    this.#readIndex = new ReadIndex(this.#link);
    const encoder = new Encoder(this.#types);
    this.#proposer = new Proposer(
      this.#link,
      (writer, command) => encoder.write(writer, command),
      (batch) => this.#committed(batch),
    );
  }

  /** This node's name. */
  get node(): string {
    return this.#link.hello?.node as string;
  }

  /** The cluster's ID, once this client has learnt it. */
  get cluster(): string | undefined {
    return this.#endpoint.cluster;
  }

  /** This node's role as the daemon last told it. To run on one node only, use a lock. */
  get role(): RoleState {
    return this.#role;
  }

  /** Makes `state` a replica, and resolves once it is restored and has caught up with this node. */
  replicate<State extends object, Name extends CommandName<State>>(
    state: State,
    options: ReplicateOptions<Name>,
  ): Promise<Replica<State, Name>> {
    return Replica.start(this.#endpoint, state, options);
  }

  /** Replicates a ready-made dictionary, in place of a class of your own. */
  dictionary<Value = unknown>(options: DictionaryOptions = {}): Promise<Dictionary<Value>> {
    return Dictionary.start(this.#endpoint, options);
  }

  /** Feeds a state machine that has its own storage, and resolves once it has caught up with this node. */
  async attach<Command>(
    machine: StateMachine<Command>,
    options: AttachOptions,
  ): Promise<Attachment> {
    const attachment = await Attachment.start(
      this.#endpoint,
      this.#readIndex,
      this.#types,
      machine,
      options,
    );
    this.#attachments.add(attachment);
    return attachment;
  }

  /** Commits a command, and gives its index. For a repeated key, that is the first one's. */
  propose(command: unknown, options?: ProposeOptions): Promise<number> {
    if (options) return this.#proposeWith(command, options);
    return this.#proposer.add(this.#terms, command, undefined) as Promise<number>;
  }

  /** Commits all the commands at consecutive indexes, or none, and gives the first index. */
  async proposeMany(
    commands: readonly unknown[],
    options: ProposeManyOptions = {},
  ): Promise<number> {
    if (!Array.isArray(commands) || commands.length === 0) {
      throw new RangeError("proposeMany takes an array of one command or more");
    }
    const times = options.eventTimes;
    if (times && times.length !== commands.length) {
      throw new RangeError(`there are ${commands.length} commands and ${times.length} eventTimes`);
    }
    const eventTimes = times && Array.from(times, (time) => eventTimeOf(time) ?? null);
    const terms = termsOf(options, this.#endpoint.timeoutMs);
    return this.#proposer.addAll(terms, commands, undefined, eventTimes) as Promise<number>;
  }

  /** Resolves once few proposals are waiting. A loop that does not await them should await this. */
  drain(): Promise<void> {
    return this.#proposer.drain();
  }

  /** Yields committed commands in order, with no gap and no repeat. */
  entries<Command = unknown>(
    options: EntriesOptions = {},
  ): AsyncGenerator<Entry<Command>, void, undefined> {
    return readEntries(this.#endpoint, this.#types, options) as AsyncGenerator<
      Entry<Command>,
      void
    >;
  }

  /** Gives an index, committed on this node, that covers every write acknowledged before this call. */
  async readIndex(options: WaitOptions = {}): Promise<number> {
    const index = await this.#readIndex.get(options);
    await this.wait(index, options);
    return index;
  }

  /** Waits until a node has committed an index, or its replicas have applied it. */
  async wait(index: number, options: WaitForIndexOptions = {}): Promise<void> {
    const { node, level } = options;
    const request = { op: "wait", index: checkIndex("index", index), node, level };
    await this.#link.request(request, budgetOf(options, this.#endpoint.timeoutMs));
  }

  async status(options: WaitOptions = {}): Promise<Status> {
    const budget = budgetOf(options, this.#endpoint.timeoutMs);
    return (await this.#link.request<{ status: Status }>({ op: "status" }, budget)).status;
  }

  /** Takes a cluster-wide lock. Waiters are served in order. */
  async lock(name: string, options: LockOptions = {}): Promise<Lock> {
    this.#lockLink ??= new Link(this.#endpoint);
    const lock = await Lock.acquire(this.#lockLink, name, options);
    this.#locks.add(lock);
    lock.signal.addEventListener("abort", () => this.#locks.delete(lock));
    return lock;
  }

  /** Runs `work` while holding a lock. It fails with `lock_lost` if the lock did not last to the end. */
  async withLock<Result>(
    name: string,
    work: (lock: Lock) => Result | Promise<Result>,
    options?: LockOptions,
  ): Promise<Result> {
    const lock = await this.lock(name, options);
    const wasLost = (): boolean => !lock.held && lock.signal.reason.code === "lock_lost";
    try {
      const result = await work(lock);
      if (wasLost()) throw lock.signal.reason;
      return result;
    } catch (error) {
      // Node's own functions wrap a signal's reason in an AbortError.
      throw wasLost() && (error as Error)?.cause === lock.signal.reason
        ? lock.signal.reason
        : error;
    } finally {
      await lock.release();
    }
  }

  /** Releases locks and closes every connection. Whatever is still waiting fails with `closed`. */
  async close(): Promise<void> {
    await Promise.all(
      [...this.#locks].map((lock) => lock.release({ timeoutMs: RELEASE_ON_CLOSE_MS })),
    );
    this.#end(new RaftSidecarError("closed", "the client was closed"));
    await Promise.all([...this.#attachments].map((attachment) => attachment.close()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #proposeWith(command: unknown, options: ProposeOptions): Promise<number> {
    try {
      const terms = termsOf(options, this.#endpoint.timeoutMs);
      return this.#proposer.add(
        terms,
        command,
        undefined,
        eventTimeOf(options.eventTime),
      ) as Promise<number>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #committed(batch: Batch): void {
    this.#endpoint.deadlines.remove(batch);
    for (let offset = 0; offset < batch.callers.length; offset++)
      batch.callers[offset](batch.index + offset);
  }

  #watch(): void {
    const link = this.#link;
    link.reportFailure();
    link.observe({
      role: (role) => {
        const before = this.#role;
        this.#role = role;
        if (role.role === before.role && role.leader === before.leader && role.term === before.term)
          return;
        process.nextTick(() => this.emit("role", role));
      },
      lost: () => {
        this.#outage = setTimeout(
          () => this.#endpoint.warn(link.unreachableError()),
          OUTAGE_WARNING_MS,
        );
        process.nextTick(() => this.emit("disconnect"));
      },
      opened: () => {
        clearTimeout(this.#outage);
        process.nextTick(() => this.emit("reconnect"));
      },
      ended: (error) => this.#end(error),
    });
  }

  #end(error: RaftSidecarError): void {
    clearTimeout(this.#outage);
    this.#endpoint.failure ??= error;
    for (const link of this.#endpoint.links) link.end(error);
    for (const lock of this.#locks) void lock.release();
  }
}

function eventTimeOf(time: Date | number | null | undefined): number | undefined {
  return time === undefined || time === null ? undefined : toMilliseconds("an event time", time);
}

function socketPath(given: string | undefined): string {
  // Made absolute, so that a later chdir does not send a reconnection elsewhere.
  const asGiven = given ?? (process.env.RAFTSIDECAR_SOCKET || DEFAULT_SOCKET);
  const path = [resolve(asGiven), asGiven].find(
    (form) => Buffer.byteLength(form) <= MAX_SOCKET_PATH_BYTES,
  );
  if (path !== undefined) return path;
  const message = `the socket path ${asGiven} is over ${MAX_SOCKET_PATH_BYTES} bytes; choose a shorter one`;
  throw new RaftSidecarError("unreachable", message);
}
