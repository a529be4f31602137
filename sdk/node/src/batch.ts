import { type Budget, checkTimeout, type Waiter, type WaitOptions } from "./deadlines.js";
import { cancelled, type Outcome, type RaftSidecarError, withOutcome } from "./errors.js";
import { checkIndex, checkName } from "./protocol.js";

/** A held lock, or its name and token. */
export interface Fence {
  readonly name: string;
  readonly token: number;
}

export interface WriteOptions extends WaitOptions {
  /** An idempotency key. A repeat from any process on any node gets the first outcome. */
  key?: string;
  /** Refuses the write with `fenced` unless this lock is still held at its place in the log. */
  fence?: Fence;
}

/** `WriteOptions`, checked and with defaults. */
export interface Terms {
  readonly timeoutMs: number;
  readonly signal: AbortSignal | undefined;
  readonly key: string | undefined;
  readonly fence: readonly [name: string, token: number] | undefined;
}

export function termsOf(options: WriteOptions, defaultTimeoutMs: number): Terms {
  const { key, fence, signal } = options;
  if (signal !== undefined && typeof signal?.addEventListener !== "function") {
    throw new TypeError("signal must be an AbortSignal, such as an AbortController's .signal");
  }
  return {
    timeoutMs: checkTimeout(options.timeoutMs ?? defaultTimeoutMs),
    signal,
    key: key === undefined ? undefined : checkName("key", key),
    fence: fence && [checkName("fence.name", fence.name), checkIndex("fence.token", fence.token)],
  };
}

/** Whether commands on these terms may travel in one request. */
export function canShare(a: Terms, b: Terms): boolean {
  return (
    a.key === undefined &&
    b.key === undefined &&
    a.timeoutMs === b.timeoutMs &&
    a.signal === b.signal &&
    a.fence?.[0] === b.fence?.[0] &&
    a.fence?.[1] === b.fence?.[1]
  );
}

/** Settles a caller's promise. A rejected promise as the value rejects it. */
export type Settle = (value: unknown) => void;

export const NO_BYTES = Buffer.alloc(0);

export interface BatchOwner {
  timeoutError(batch: Batch): RaftSidecarError;
  abandoned(batch: Batch): void;
}

/** The commands of one `propose`, and the callers who wait for them. */
export class Batch implements Waiter, Budget {
  readonly deadline: number;
  readonly signal: AbortSignal | undefined;
  /** One for each command, or one for all of a `proposeMany`. Empty once it has failed. */
  callers: Settle[] = [];
  /** How many of the callers have had their results. */
  told = 0;
  count = 0;
  commands: Buffer = NO_BYTES;
  eventTimes: (number | null)[] | undefined;
  /** What it counts for against the limit on queued bytes. */
  weight = 0;
  next: Batch | undefined;

  /** The number of its first command in the session; 0 until it is first sent. */
  seq = 0;
  /** The id of the request that awaits an answer, or 0. */
  requestId = 0;
  /** How many of the copies that were sent may yet be applied, or may have been. */
  doubts = 0;
  lastError: RaftSidecarError | undefined;
  /** Whether a committed answer has used up its numbers. */
  answered = false;
  /** The index of its first command, or for a duplicate the original's; 0 until it is committed. */
  index = 0;
  duplicate = false;
  readonly #owner: BatchOwner;

  constructor(
    readonly terms: Terms,
    owner: BatchOwner,
  ) {
    this.deadline = performance.now() + terms.timeoutMs;
    this.signal = terms.signal;
    this.#owner = owner;
  }

  get atDaemon(): boolean {
    return this.requestId !== 0;
  }

  get outcome(): Outcome {
    if (this.index > 0) return "applied";
    return this.doubts > 0 ? "unknown" : "not_applied";
  }

  giveUp(reason: "timeout" | "cancelled"): void {
    this.fail(reason === "timeout" ? this.#owner.timeoutError(this) : cancelled(this.signal));
    this.#owner.abandoned(this);
  }

  /** Tells the callers. The batch is never sent again, so `not_applied` stays true. */
  fail(cause: RaftSidecarError): void {
    const { callers, outcome, index } = this;
    this.callers = [];
    let rejection: Promise<never> | undefined;
    for (let offset = this.told; offset < callers.length; offset++) {
      const settle = callers[offset];
      if (index > 0) settle(Promise.reject(withOutcome(cause, outcome, index + offset)));
      else {
        rejection ??= Promise.reject(withOutcome(cause, outcome));
        settle(rejection);
      }
    }
  }
}
