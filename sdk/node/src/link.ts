import { Connection } from "./connection.js";
import type { Budget, Deadlines, Waiter } from "./deadlines.js";
import { cancelled, RaftSidecarError, unreachable } from "./errors.js";
import {
  fromWire,
  type HelloReply,
  isTransient,
  PROTOCOL_VERSION,
  type Request,
  type RoleState,
  timeoutField,
} from "./protocol.js";

export const RETRY_MS = 20;
const FIRST_REDIAL_MS = 10;
const LAST_REDIAL_MS = 250;

export function hasTimeToRetry(budget: Budget): boolean {
  return budget.deadline - performance.now() > 2 * RETRY_MS;
}

/** What all the connections of one sidecar share. */
export interface Endpoint {
  readonly path: string;
  readonly name: string | undefined;
  readonly timeoutMs: number;
  readonly deadlines: Deadlines;
  readonly links: Set<Link>;
  /** The cluster that was met first. No later connection is made to another. */
  cluster: string | undefined;
  /** Set once the sidecar is closed or has failed. */
  failure: RaftSidecarError | undefined;
  warn(warning: RaftSidecarError): void;
  report(error: RaftSidecarError): void;
}

/** A part that keeps its own state in step with a link's connections. */
export interface LinkObserver {
  opened?(connection: Connection): void;
  lost?(): void;
  role?(role: RoleState): void;
  ended?(error: RaftSidecarError): void;
}

interface PendingRequest extends Waiter {
  atDaemon: boolean;
  send(connection: Connection): void;
  fail(error: Error): void;
}

/** A connection that is made again whenever it is lost, until `end` or a refusal for good. */
export class Link {
  /** The current connection, once its `hello` is answered. */
  connection: Connection | undefined;
  hello: HelloReply | undefined;
  role: RoleState | undefined;
  failure: RaftSidecarError | undefined;
  #cluster: string | undefined;
  #dialled: Connection | undefined;
  #lastCause: Error | undefined;
  #redial: NodeJS.Timeout | undefined;
  #redialMs = FIRST_REDIAL_MS;
  readonly #observers: LinkObserver[] = [];
  readonly #requests = new Set<PendingRequest>();

  constructor(
    readonly endpoint: Endpoint,
    cluster?: string,
  ) {
    if (endpoint.failure) throw endpoint.failure;
    this.#cluster = cluster;
    endpoint.links.add(this);
    this.#dial();
  }

  get cluster(): string | undefined {
    return this.#cluster ?? this.endpoint.cluster;
  }

  learnCluster(cluster: string | undefined): void {
    this.#cluster ??= cluster;
    this.endpoint.cluster ??= cluster;
  }

  observe(observer: LinkObserver): void {
    this.#observers.push(observer);
  }

  /** From now on nobody waits for this link's start, so its failure must be told to the sidecar. */
  reportFailure(): void {
    const ended = (error: RaftSidecarError): void => {
      if (error.code !== "closed" && !this.endpoint.failure) this.endpoint.report(error);
    };
    if (this.failure) ended(this.failure);
    else this.observe({ ended });
  }

  /** Why the daemon cannot be reached now. */
  unreachableError(): RaftSidecarError {
    return unreachable(this.endpoint.path, this.#lastCause);
  }

  /** Why something that needed the daemon ran out of time. */
  timeoutError(waitingFor: string): RaftSidecarError {
    if (!this.connection) return this.unreachableError();
    const hint = this.role?.leader ? "" : "; this node has no leader: see `raftsidecar status`";
    return new RaftSidecarError("timeout", `timed out waiting for ${waitingFor}${hint}`);
  }

  /** Makes a request that is safe to repeat, and repeats it until it has a lasting answer. */
  request<Reply>(request: Request, budget: Budget): Promise<Reply> {
    return new Promise((resolve, reject) => {
      if (this.failure) throw this.failure;
      let retry: NodeJS.Timeout | undefined;
      let lastError: Error | undefined;
      let forget: (() => void) | undefined;
      const finish = (): void => {
        clearTimeout(retry);
        forget?.();
        this.#requests.delete(pending);
        this.endpoint.deadlines.remove(pending);
      };
      const pending: PendingRequest = {
        deadline: budget.deadline,
        signal: budget.signal,
        atDaemon: false,
        fail: (error) => {
          finish();
          reject(error);
        },
        giveUp: (reason) => {
          const answer = this.connection && !pending.atDaemon ? lastError : undefined;
          if (reason === "cancelled") pending.fail(cancelled(budget.signal));
          else pending.fail(answer ?? this.timeoutError(`an answer to ${request.op}`));
        },
        send: (connection) => {
          clearTimeout(retry);
          pending.atDaemon = true;
          const timed = { ...request, timeout_ms: timeoutField(budget.deadline) };
          const id = connection.queue<Reply>(timed, (error, reply) => {
            pending.atDaemon = false;
            if (!error) {
              finish();
              return resolve(reply);
            }
            lastError = fromWire(error);
            if (!isTransient(error) || !hasTimeToRetry(budget)) return pending.fail(lastError);
            retry = setTimeout(() => this.#send([pending]), RETRY_MS);
          });
          forget = () => connection.forget(id);
        },
      };
      this.#requests.add(pending);
      this.endpoint.deadlines.add(pending);
      if (this.#requests.has(pending)) this.#send([pending]);
    });
  }

  /** Closes the link for good, and fails all that waits on it. */
  end(error: RaftSidecarError): void {
    if (this.failure) return;
    this.failure = error;
    this.endpoint.links.delete(this);
    clearTimeout(this.#redial);
    this.#dialled?.close();
    for (const pending of this.#requests) pending.fail(error);
    for (const observer of this.#observers) observer.ended?.(error);
  }

  #send(requests: Iterable<PendingRequest>): void {
    if (!this.connection) return;
    for (const pending of requests) pending.send(this.connection);
    this.connection.flush();
  }

  #dial(): void {
    const { path, name } = this.endpoint;
    const connection = new Connection(path, {
      role: (role) => {
        this.role = role;
        for (const observer of this.#observers) observer.role?.(role);
      },
      connected: () => {
        this.#lastCause = undefined;
      },
      closed: (cause) => this.#closed(cause),
    });
    this.#dialled = connection;
    const hello = { op: "hello", version: PROTOCOL_VERSION, name, cluster: this.cluster };
    connection.send<HelloReply>(hello, (error, reply) => {
      if (error) return connection.close(fromWire(error));
      this.learnCluster(reply.cluster);
      this.hello = reply;
      this.connection = connection;
      this.#redialMs = FIRST_REDIAL_MS;
      for (const observer of this.#observers) observer.opened?.(connection);
      this.#send(this.#requests);
    });
  }

  #closed(cause: Error | undefined): void {
    const wasOpen = this.connection !== undefined;
    this.connection = undefined;
    this.role = undefined;
    this.#lastCause = cause ?? new Error("the daemon closed the connection");
    if (this.failure) return;
    if (cause instanceof RaftSidecarError && !isTransient(cause)) {
      this.end(cause);
      return;
    }
    for (const pending of this.#requests) pending.atDaemon = false;
    this.#redial = setTimeout(() => this.#dial(), this.#redialMs);
    this.#redialMs = Math.min(2 * this.#redialMs, LAST_REDIAL_MS);
    if (wasOpen) for (const observer of this.#observers) observer.lost?.();
  }
}
