/** How long an operation may take, and how to cancel it. */
export interface WaitOptions {
  /** Milliseconds, or `Infinity`. The default is the sidecar's `timeoutMs`. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** The limits of one operation, shared by all its steps. `deadline` is a `performance.now()`. */
export interface Budget {
  readonly deadline: number;
  readonly signal?: AbortSignal;
}

/** Something that waits within a budget. */
export interface Waiter extends Budget {
  /** Whether the daemon holds this same deadline. Its answer says more, so it gets time to come. */
  readonly atDaemon?: boolean;
  giveUp(reason: "timeout" | "cancelled"): void;
}

export const UNLIMITED: Budget = { deadline: Infinity };

const DAEMON_GRACE_MS = 1000;
const MIN_SWEEP_GAP_MS = 5;
const MAX_TIMER_MS = 2 ** 31 - 1;

export function checkTimeout(timeoutMs: number): number {
  if (typeof timeoutMs === "number" && timeoutMs > 0) return timeoutMs;
  throw new RangeError(`timeoutMs must be a number above 0, or Infinity, not ${String(timeoutMs)}`);
}

export function budgetOf(options: WaitOptions, defaultTimeoutMs: number): Budget {
  const timeoutMs = checkTimeout(options.timeoutMs ?? defaultTimeoutMs);
  return { deadline: performance.now() + timeoutMs, signal: options.signal };
}

/** Ends waiters at their deadlines, with one timer for all and one listener for each signal. */
export class Deadlines {
  readonly #waiters = new Set<Waiter>();
  readonly #bySignal = new Map<AbortSignal, Set<Waiter>>();
  #timer: NodeJS.Timeout | undefined;
  #nextSweep = Infinity;

  /** Watches a waiter until `remove`. It is given up at once if its signal has been aborted. */
  add(waiter: Waiter): void {
    const { signal } = waiter;
    if (signal?.aborted) {
      waiter.giveUp("cancelled");
      return;
    }
    this.#waiters.add(waiter);
    this.#sweepAt(waiter.deadline);
    if (signal === undefined) return;
    const sharers = this.#bySignal.get(signal);
    if (sharers) sharers.add(waiter);
    else {
      this.#bySignal.set(signal, new Set([waiter]));
      signal.addEventListener("abort", this.#onAbort);
    }
  }

  remove(waiter: Waiter): void {
    const { signal } = waiter;
    if (!this.#waiters.delete(waiter) || signal === undefined) return;
    const sharers = this.#bySignal.get(signal);
    sharers?.delete(waiter);
    if (sharers?.size === 0) {
      this.#bySignal.delete(signal);
      signal.removeEventListener("abort", this.#onAbort);
    }
  }

  readonly #onAbort = (event: Event): void => {
    for (const waiter of this.#bySignal.get(event.target as AbortSignal) ?? []) {
      this.remove(waiter);
      waiter.giveUp("cancelled");
    }
  };

  #sweepAt(time: number): void {
    if (time >= this.#nextSweep) return;
    clearTimeout(this.#timer);
    this.#nextSweep = time;
    const delay = Math.min(Math.max(time - performance.now(), MIN_SWEEP_GAP_MS), MAX_TIMER_MS);
    // Sweeping after the poll phase lets answers that came during a stall of the app count.
    // Whatever is waited for has a socket or a redial that keeps the process alive.
    this.#timer = setTimeout(() => setImmediate(() => this.#sweep()), delay).unref();
  }

  #sweep(): void {
    this.#nextSweep = Infinity;
    const now = performance.now();
    let next = Infinity;
    for (const waiter of this.#waiters) {
      const graced = waiter.atDaemon && waiter.deadline <= now;
      const due = graced ? waiter.deadline + DAEMON_GRACE_MS : waiter.deadline;
      if (due > now) next = Math.min(next, due);
      else {
        this.remove(waiter);
        waiter.giveUp("timeout");
      }
    }
    this.#sweepAt(next);
  }
}
