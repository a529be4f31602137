import type { Link } from "./link.js";
import { DecodeError, Reader } from "./msgpack/reader.js";
import type { RawEntry, RestoreChunk } from "./protocol.js";
import {
  type Consumer,
  type SnapshotUpload,
  type SubscribeFields,
  Subscription,
} from "./subscription.js";
import { Decoder } from "./values/decode.js";
import type { TypeRegistry } from "./values/model.js";

/** Restore chunks have no window, so the socket is paused while this many wait. */
const MAX_QUEUED_CHUNKS = 4;

/** A committed command. */
export interface Entry<Command = unknown> {
  readonly index: number;
  readonly term: number;
  /** When the leader took it, in Unix milliseconds. It never goes back. */
  readonly time: number;
  /** The decoded command, or an `Undecodable`. */
  readonly command: Command;
  readonly eventTime: number | undefined;
  readonly key: string | undefined;
}

/** Stands for a command that is msgpack but no value, such as a string that is not UTF-8. */
export class Undecodable {
  constructor(
    readonly bytes: Uint8Array,
    readonly reason: string,
  ) {}
}

export type StreamEvent =
  | { kind: "entries"; entries: Entry[]; through: number; bytes: number }
  | { kind: "restore"; chunk: RestoreChunk }
  | { kind: "snapshot"; upload: SnapshotUpload }
  | { kind: "subscribed"; commit: number }
  | { kind: "interrupted"; handled: () => void };

/** Queues a subscription's events for a consumer that takes them at its own pace. */
export class Inbox implements Consumer {
  readonly subscription: Subscription;
  readonly #link: Link;
  readonly #decoder: Decoder;
  readonly #reader = new Reader(Buffer.alloc(0));
  readonly #events: StreamEvent[] = [];
  #entries: Entry[] = [];
  #queuedChunks = 0;
  #wake: (() => void) | undefined;

  constructor(link: Link, fields: SubscribeFields, types: TypeRegistry) {
    this.#link = link;
    this.#decoder = new Decoder(types, "ext");
    this.subscription = new Subscription(link, fields, this);
    link.observe({ ended: () => this.#wake?.() });
  }

  /** The next event, which stays queued until `take`. It throws once the link has ended. */
  async peek(): Promise<StreamEvent> {
    while (!this.#link.failure) {
      if (this.#events.length > 0) return this.#events[0];
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    throw this.#link.failure;
  }

  async take(): Promise<StreamEvent> {
    const event = await this.peek();
    this.#events.shift();
    if (event.kind === "restore" && --this.#queuedChunks < MAX_QUEUED_CHUNKS) {
      this.#link.connection?.resume();
    }
    return event;
  }

  subscribed(commit: number): void {
    this.#push({ kind: "subscribed", commit });
  }

  entry(raw: RawEntry): void {
    const { index, term, time, eventTime, key } = raw;
    this.#entries.push({ index, term, time, command: this.#decode(raw), eventTime, key });
  }

  through(through: number, bytes: number): void {
    const entries = this.#entries;
    this.#entries = [];
    const last = this.#events.at(-1);
    if (last?.kind !== "entries") {
      this.#push({ kind: "entries", entries, through, bytes });
      return;
    }
    for (const entry of entries) last.entries.push(entry);
    last.through = through;
    last.bytes += bytes;
  }

  restore(chunk: RestoreChunk): void {
    if (++this.#queuedChunks >= MAX_QUEUED_CHUNKS) this.#link.connection?.pause();
    this.#push({ kind: "restore", chunk });
  }

  snapshotRequest(upload: SnapshotUpload): void {
    this.#push({ kind: "snapshot", upload });
  }

  interrupted(): Promise<void> {
    return new Promise((handled) => this.#push({ kind: "interrupted", handled }));
  }

  #push(event: StreamEvent): void {
    this.#events.push(event);
    this.#wake?.();
  }

  #decode({ bytes, start, end }: RawEntry): unknown {
    try {
      return this.#decoder.read(this.#reader.reset(bytes, start, end));
    } catch (error) {
      if (!(error instanceof DecodeError)) throw error;
      return new Undecodable(new Uint8Array(bytes.subarray(start, end)), error.message);
    }
  }
}
