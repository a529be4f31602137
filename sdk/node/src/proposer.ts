import { Batch, canShare, type Settle, type Terms } from "./batch.js";
import { RaftSidecarError, withOutcome } from "./errors.js";
import type { Link } from "./link.js";
import { Writer } from "./msgpack/writer.js";
import { MAX_COMMAND_BYTES, MAX_COMMANDS, MAX_REQUEST_BYTES } from "./protocol.js";
import { Session } from "./session.js";

/** A batch is closed at this weight, so that the daemon can start on it while more are made. */
const BATCH_WEIGHT = 512 * 1024;
/** What a waiting caller and a batch cost in memory, beside the commands. */
const CALLER_WEIGHT = 128;
const REQUEST_WEIGHT = 512;
const DRAINED_WEIGHT = 8 << 20;
const MAX_QUEUED_WEIGHT = 256 << 20;
const EVENT_TIME_BYTES = 9;

/** Writes a command as one msgpack value. Two parts spare a class call from making a pair. */
export type CommandWriter<First, Second> = (writer: Writer, first: First, second: Second) => void;

// One executor for every promise, since a closure for each call is a measurable cost.
let latestSettle: Settle;
function captureSettle(resolve: Settle): void {
  latestSettle = resolve;
}

function refuse(code: string, message: string): RaftSidecarError {
  return withOutcome(new RaftSidecarError(code, message), "not_applied");
}

/** Encodes commands as they come, and hands all of one turn of the event loop to a session at once. */
export class Proposer<First, Second> {
  readonly session: Session;
  readonly #link: Link;
  readonly #write: CommandWriter<First, Second>;
  /** Holds the commands of the open batch. */
  readonly #writer = new Writer();
  #open: Batch | undefined;
  #flushIsDue = false;
  #queuedWeight = 0;
  #drained: (() => void)[] = [];

  constructor(link: Link, write: CommandWriter<First, Second>, committed: (batch: Batch) => void) {
    this.#link = link;
    this.#write = write;
    // Before the session's own observer, so that the open batch is failed with the rest.
    link.observe({ ended: () => this.#seal() });
    this.session = new Session(link, { committed, released: (weight) => this.#released(weight) });
  }

  /** Queues one command. The promise is settled through its batch's `callers`. */
  add(terms: Terms, first: First, second: Second, eventTime?: number): Promise<unknown> {
    let batch = this.#open;
    if (batch && (batch.terms !== terms || terms.key !== undefined)) {
      if (!canShare(batch.terms, terms)) batch = this.#seal();
    }
    const start = this.#writer.length;
    try {
      this.#checkRoom();
      this.#encode(first, second);
    } catch (error) {
      this.#writer.truncate(start);
      return Promise.reject(error);
    }
    batch ??= this.#begin(terms);
    if (eventTime !== undefined) batch.eventTimes ??= new Array(batch.count).fill(null);
    batch.eventTimes?.push(eventTime ?? null);
    batch.count++;
    const result = this.#addCaller(batch);
    if (this.#writer.length + batch.count * CALLER_WEIGHT >= BATCH_WEIGHT) this.#seal();
    return result;
  }

  /** Queues commands as a request of their own, so that they commit together or not at all. */
  addAll(terms: Terms, commands: Iterable<First>, second: Second, eventTimes?: (number | null)[]) {
    this.#seal();
    let count = 0;
    try {
      this.#checkRoom();
      const room = MAX_REQUEST_BYTES - EVENT_TIME_BYTES * (eventTimes?.length ?? 0);
      for (const command of commands) {
        this.#encode(command, second);
        if (++count > MAX_COMMANDS || this.#writer.length > room) {
          const limit = `${MAX_COMMANDS} commands and 16 MiB`;
          throw refuse("too_large", `one request holds at most ${limit}; split it into several`);
        }
      }
    } catch (error) {
      this.#writer.truncate(0);
      return Promise.reject(error);
    }
    const batch = this.#begin(terms);
    batch.count = count;
    batch.eventTimes = eventTimes;
    const result = this.#addCaller(batch);
    this.#seal();
    return result;
  }

  /** Resolves once little is queued. */
  drain(): Promise<void> {
    if (this.#queuedWeight < DRAINED_WEIGHT) return Promise.resolve();
    return new Promise((resolve) => this.#drained.push(resolve));
  }

  #checkRoom(): void {
    if (this.#link.failure) throw withOutcome(this.#link.failure, "not_applied");
    if (this.#queuedWeight >= MAX_QUEUED_WEIGHT) {
      throw refuse("busy", "256 MiB of commands are waiting already; await them, or await drain()");
    }
  }

  #encode(first: First, second: Second): void {
    const mark = this.#writer.beginBinary();
    this.#write(this.#writer, first, second);
    const size = this.#writer.endBinary(mark);
    if (size > MAX_COMMAND_BYTES) {
      const message = `the command is ${size} bytes and the limit is ${MAX_COMMAND_BYTES}`;
      throw refuse("too_large", `${message}; split it, or store the data elsewhere`);
    }
  }

  #begin(terms: Terms): Batch {
    if (!this.#flushIsDue) {
      this.#flushIsDue = true;
      // Not nextTick: this also gathers the calls made by different sockets' callbacks.
      setImmediate(this.#flush);
    }
    this.#open = new Batch(terms, this.session);
    return this.#open;
  }

  #addCaller(batch: Batch): Promise<unknown> {
    const result = new Promise(captureSettle);
    batch.callers.push(latestSettle);
    return result;
  }

  readonly #flush = (): void => {
    this.#flushIsDue = false;
    this.#seal();
    this.session.pump();
  };

  #seal(): undefined {
    const batch = this.#open;
    if (!batch) return;
    this.#open = undefined;
    batch.commands = this.#writer.take();
    batch.weight = batch.commands.length + batch.callers.length * CALLER_WEIGHT + REQUEST_WEIGHT;
    this.#queuedWeight += batch.weight;
    this.session.enqueue(batch);
  }

  #released(weight: number): void {
    this.#queuedWeight -= weight;
    if (this.#drained.length === 0 || this.#queuedWeight >= DRAINED_WEIGHT) return;
    for (const resolve of this.#drained.splice(0)) resolve();
  }
}
