import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { type Budget, budgetOf, type WaitOptions } from "./deadlines.js";
import { RaftSidecarError } from "./errors.js";
import type { Link } from "./link.js";
import { checkName, MAX_TIMEOUT_MS, type Request } from "./protocol.js";

const DEFAULT_TTL_MS = 10_000;
const MIN_TTL_MS = 100;
/** The holder gives up a little early, to allow for a late timer and for clocks that differ in rate. */
const TRUSTED_SHARE = 0.9;
const RENEWAL_SHARE = 1 / 3;

export interface LockOptions extends WaitOptions {
  /** How long the lock outlives a holder that stops renewing it. The default is 10 seconds. */
  ttlMs?: number;
  /** With `false`, fail with `lock_held` in place of waiting. A wait has no timeout unless one is given. */
  wait?: boolean;
}

/** A lock that this process holds and renews in the background. It can be given as a `fence`. */
export class Lock {
  readonly name: string;
  /** Greater than that of every earlier holder. */
  readonly token: number;
  /** Aborts before anyone else can be given the lock. Its reason's code is `lock_lost`, or `closed` on release. */
  readonly signal: AbortSignal;
  readonly #controller = new AbortController();
  readonly #link: Link;
  readonly #ttlMs: number;
  #trustedUntil = 0;
  #expiry: NodeJS.Timeout | undefined;
  #renewal: NodeJS.Timeout | undefined;
  #released: Promise<void> | undefined;

  /** @internal */
  static async acquire(link: Link, name: string, options: LockOptions): Promise<Lock> {
    const { ttlMs = DEFAULT_TTL_MS, wait = true } = options;
    checkName("a lock's name", name);
    if (!Number.isInteger(ttlMs) || ttlMs < MIN_TTL_MS || ttlMs > MAX_TIMEOUT_MS) {
      throw new RangeError(
        `ttlMs must be a whole number from 100 to 24 hours' worth, not ${ttlMs}`,
      );
    }
    const budget = budgetOf(options, wait ? Infinity : link.endpoint.timeoutMs);
    const owner = `${hostname().slice(0, 64)}/${process.pid}/${randomUUID()}`;
    const request = { op: "lock", name, owner, ttl_ms: ttlMs, wait };
    try {
      for (;;) {
        const sentAt = performance.now();
        const token = await requestToken(link, request, budget);
        // Its life is counted from the request, so after a long wait it is asked for again, which renews it.
        const isFresh = performance.now() - sentAt < ttlMs * 2 * RENEWAL_SHARE;
        if (token !== undefined && isFresh) return new Lock(link, name, token, ttlMs, sentAt);
      }
    } catch (error) {
      if ((error as RaftSidecarError).code !== "lock_held") {
        void unlock(link, { name, owner }, budgetOf({}, ttlMs));
      }
      throw error;
    }
  }

  private constructor(link: Link, name: string, token: number, ttlMs: number, sentAt: number) {
    this.name = name;
    this.token = token;
    this.signal = this.#controller.signal;
    this.#link = link;
    this.#ttlMs = ttlMs;
    this.#extend(sentAt);
  }

  /** Whether the lock is held at this instant. It reads the clock, so it is right even after a stall. */
  get held(): boolean {
    if (performance.now() >= this.#trustedUntil) this.#lose("it was not renewed in time");
    return !this.signal.aborted;
  }

  /** Gives the lock up. If the cluster cannot be told in time, the lock ends with its time to live. */
  release(options: WaitOptions = {}): Promise<void> {
    if (this.#released) return this.#released;
    const { name, token } = this;
    const budget = budgetOf(options, Math.min(this.#ttlMs, this.#link.endpoint.timeoutMs));
    const wasHeld = this.held;
    this.#end(new RaftSidecarError("closed", `the lock ${JSON.stringify(name)} was released`));
    const unlocked = unlock(this.#link, { name, token }, budget);
    // After a loss the cluster may well be out of reach, and there is nothing to wait for.
    this.#released = wasHeld ? unlocked : Promise.resolve();
    return this.#released;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #extend(sentAt: number): void {
    const elapsed = performance.now() - sentAt;
    this.#trustedUntil = sentAt + this.#ttlMs * TRUSTED_SHARE;
    clearTimeout(this.#expiry);
    this.#expiry = setTimeout(
      () => this.#lose("it was not renewed in time"),
      Math.max(this.#ttlMs * TRUSTED_SHARE - elapsed, 0),
    );
    this.#renewal = setTimeout(
      () => this.#renew(),
      Math.max(this.#ttlMs * RENEWAL_SHARE - elapsed, 0),
    );
  }

  async #renew(): Promise<void> {
    if (!this.held) return;
    const sentAt = performance.now();
    const budget = { deadline: this.#trustedUntil, signal: this.signal };
    try {
      await this.#link.request({ op: "renew", name: this.name, token: this.token }, budget);
      if (this.held) this.#extend(sentAt);
    } catch (error) {
      this.#lose((error as Error).message);
    }
  }

  #lose(why: string): void {
    if (this.signal.aborted) return;
    const message = `the lock ${JSON.stringify(this.name)} is lost: ${why}`;
    const loss = new RaftSidecarError("lock_lost", message);
    this.#end(loss);
    this.#link.endpoint.warn(loss);
  }

  #end(reason: RaftSidecarError): void {
    clearTimeout(this.#expiry);
    clearTimeout(this.#renewal);
    this.#controller.abort(reason);
  }
}

/** Gives `undefined` if the lock came and expired before this node saw it. */
async function requestToken(
  link: Link,
  request: Request,
  budget: Budget,
): Promise<number | undefined> {
  try {
    return (await link.request<{ token: number }>(request, budget)).token;
  } catch (error) {
    if ((error as RaftSidecarError).code === "lock_lost") return undefined;
    throw error;
  }
}

/** Never fails: a lock that cannot be given up expires, and a closed connection ends a wait. */
async function unlock(link: Link, fields: object, budget: Budget): Promise<void> {
  await link.request({ op: "unlock", ...fields }, budget).catch(() => {});
}
