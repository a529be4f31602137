import type { Connection, StreamHandler } from "./connection.js";
import { type Link, type LinkObserver, RETRY_MS } from "./link.js";
import {
  fromWire,
  isTransient,
  type RawEntry,
  type RestoreChunk,
  SNAPSHOT_CHUNK_BYTES,
  type WireError,
} from "./protocol.js";

const APPLIED_DELAY_MS = 10;
const MAX_REASON_LENGTH = 200;

export interface SubscribeFields {
  after: number;
  replica?: string;
  since?: number;
  until?: number;
}

export interface Consumer {
  /** A subscription began, and the node had committed up to `commit`. */
  subscribed(commit: number): void;
  entry(entry: RawEntry): void;
  /** Every command up to `index` has been given. The consumer calls `applied` when it is done. */
  through(index: number, eventBytes: number): void;
  restore(chunk: RestoreChunk): void;
  snapshotRequest(upload: SnapshotUpload): void;
  /**
   * The stream broke, and a restore that was half given will not be finished. The next
   * subscription waits for the result, since its `after` tells the daemon what has been applied.
   */
  interrupted(): Promise<void> | void;
}

/** The answer to one `snapshot_request`. */
export class SnapshotUpload {
  readonly #connection: Connection;
  #isAbandoned = false;
  #stopWaiting: ((taken: boolean) => void) | undefined;

  constructor(
    connection: Connection,
    readonly index: number,
  ) {
    this.#connection = connection;
  }

  /** Sends the state. If the daemon stops taking it, that harms nothing: it will ask again. */
  async send(parts: Iterable<Uint8Array> | AsyncIterable<Uint8Array>): Promise<void> {
    const chunk = Buffer.allocUnsafe(SNAPSHOT_CHUNK_BYTES);
    let offset = 0;
    let filled = 0;
    const flush = (done: boolean): Promise<boolean> => {
      const data = chunk.subarray(0, filled);
      return this.#attempt({ offset, data, done });
    };
    for await (const part of parts) {
      if (!(part instanceof Uint8Array)) throw new TypeError("a snapshot must be Uint8Arrays");
      for (let taken = 0; taken < part.length; ) {
        if (filled === chunk.length) {
          if (!(await flush(false))) return;
          offset += filled;
          filled = 0;
        }
        const piece = part.subarray(taken, taken + chunk.length - filled);
        chunk.set(piece, filled);
        filled += piece.length;
        taken += piece.length;
      }
    }
    await flush(true);
  }

  decline(reason: string): void {
    void this.#attempt({ decline: reason.slice(0, MAX_REASON_LENGTH).toWellFormed() });
  }

  /** Ends the upload, and any wait for a reply that may never be read. */
  abandon(): void {
    this.#isAbandoned = true;
    this.#stopWaiting?.(false);
  }

  /** Sends one message, and says whether the daemon took it. */
  #attempt(fields: object): Promise<boolean> {
    return new Promise((resolve) => {
      if (this.#isAbandoned) return resolve(false);
      this.#stopWaiting = resolve;
      const request = { op: "snapshot_chunk", index: this.index, ...fields };
      this.#connection.send(request, (error) => resolve(error === undefined));
    });
  }
}

/** A stream of entries that resumes where it stopped on each of a link's connections. */
export class Subscription implements LinkObserver, StreamHandler {
  readonly #link: Link;
  readonly #fields: SubscribeFields;
  readonly #consumer: Consumer;
  #received: number;
  #applied: number;
  #unreportedBytes = 0;
  #reportTimer: NodeJS.Timeout | undefined;
  /** Counts breaks, so that an attempt to subscribe from before the latest one lapses. */
  #generation = 0;
  #upload: SnapshotUpload | undefined;
  #consumerIsIdle: Promise<void> | void = undefined;

  constructor(link: Link, fields: SubscribeFields, consumer: Consumer) {
    this.#link = link;
    this.#fields = fields;
    this.#consumer = consumer;
    this.#received = fields.after;
    this.#applied = fields.after;
    link.observe(this);
  }

  /** Notes that the consumer is done up to `index`. The daemon is told in good time. */
  applied(index: number, bytes: number): void {
    this.#applied = index;
    this.#unreportedBytes += bytes;
    if (this.#unreportedBytes >= (this.#link.hello?.limits.window_bytes ?? 0) / 4) this.#report();
    else this.#reportTimer ??= setTimeout(this.#report, APPLIED_DELAY_MS).unref();
  }

  opened(connection: Connection): void {
    void this.#subscribe(connection, this.#generation);
  }

  lost(): void {
    this.#generation++;
    this.#upload?.abandon();
    this.#consumerIsIdle = this.#consumer.interrupted();
  }

  entry(entry: RawEntry): void {
    this.#consumer.entry(entry);
  }

  through(index: number, eventBytes: number): void {
    this.#received = index;
    this.#consumer.through(index, eventBytes);
  }

  restore(chunk: RestoreChunk): void {
    // A consumer that is behind stops reading the socket, so an upload's reply could never reach it.
    this.#upload?.abandon();
    if (chunk.done) this.#received = chunk.index;
    this.#consumer.restore(chunk);
  }

  snapshotRequest(index: number): void {
    this.#upload?.abandon();
    this.#upload = new SnapshotUpload(this.#link.connection as Connection, index);
    this.#consumer.snapshotRequest(this.#upload);
  }

  closed(error: WireError): void {
    const connection = this.#link.connection as Connection;
    connection.stream = undefined;
    if (!isTransient(error)) {
      this.#link.end(fromWire(error));
      return;
    }
    this.lost();
    setTimeout((generation) => this.#subscribe(connection, generation), RETRY_MS, this.#generation);
  }

  ended(): void {
    this.#generation++;
    this.#upload?.abandon();
    clearTimeout(this.#reportTimer);
  }

  async #subscribe(connection: Connection, generation: number): Promise<void> {
    await this.#consumerIsIdle;
    if (generation !== this.#generation) return;
    const request = { op: "subscribe", ...this.#fields, after: this.#received };
    connection.send<{ cluster: string; commit?: number }>(request, (error, reply) => {
      if (error) return this.closed(error);
      this.#link.learnCluster(reply.cluster);
      connection.stream = this;
      this.#consumer.subscribed(reply.commit ?? 0);
    });
  }

  readonly #report = (): void => {
    clearTimeout(this.#reportTimer);
    this.#reportTimer = undefined;
    this.#unreportedBytes = 0;
    const { connection } = this.#link;
    if (connection?.stream) connection.notify({ op: "applied", index: this.#applied });
  };
}
