import { budgetOf, type WaitOptions } from "./deadlines.js";
import { messageOf, RaftSidecarError } from "./errors.js";
import { type Entry, Inbox } from "./inbox.js";
import { type Endpoint, Link } from "./link.js";
import { Progress } from "./progress.js";
import { checkIndex, checkName, type RestoreChunk } from "./protocol.js";
import type { ReadIndex } from "./read-index.js";
import type { TypeRegistry } from "./values/model.js";

/** A place in one cluster's log. Store it in the same transaction as the state. */
export interface Position {
  readonly cluster: string;
  readonly through: number;
}

/** A replica with its own storage. Its methods are called one at a time, and any exception stops it. */
export interface StateMachine<Command = unknown> {
  /** Applies the entries, which may be none, and stores `position` with their effects. */
  apply(entries: Entry<Command>[], position: Position): void | Promise<void>;
  /** Gives the whole state, in pieces of any size. Nothing is applied until the last is taken. */
  snapshot(): Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
  /**
   * Replaces the whole state and stores `position`, all or nothing. If the transfer breaks off,
   * `chunks` throws: keep the old state and let that error through, and the machine goes on.
   */
  restore(chunks: AsyncIterable<Uint8Array>, position: Position): Promise<void>;
}

export interface AttachOptions extends WaitOptions {
  /** The replica name. A cluster has one, and refuses any other with `wrong_app`. */
  name: string;
  /** The position that the machine stored last. Leave it out for an empty machine. */
  position?: Position;
}

/** A state machine that is being fed. */
export class Attachment {
  readonly #machine: StateMachine;
  readonly #link: Link;
  readonly #inbox: Inbox;
  readonly #progress: Progress;
  readonly #readIndex: ReadIndex;
  readonly #finished: Promise<void>;

  /** @internal */
  static async start(
    endpoint: Endpoint,
    readIndex: ReadIndex,
    types: TypeRegistry,
    machine: StateMachine,
    options: AttachOptions,
  ): Promise<Attachment> {
    const { position } = options;
    const replica = checkName("name", options.name);
    const after = position ? checkIndex("position.through", position.through) : 0;
    const link = new Link(endpoint, position && checkName("position.cluster", position.cluster));
    const inbox = new Inbox(link, { after, replica }, types);
    const attachment = new Attachment(machine, link, inbox, readIndex, after);
    try {
      await attachment.#progress.catchUp(options);
    } catch (error) {
      await attachment.close();
      throw error;
    }
    link.reportFailure();
    return attachment;
  }

  /** @internal */
  constructor(
    machine: StateMachine,
    link: Link,
    inbox: Inbox,
    readIndex: ReadIndex,
    after: number,
  ) {
    this.#machine = machine;
    this.#link = link;
    this.#inbox = inbox;
    this.#readIndex = readIndex;
    this.#progress = new Progress(link);
    this.#progress.index = after;
    this.#finished = this.#run();
  }

  /** Every command up to this index has been applied. */
  get index(): number {
    return this.#progress.index;
  }

  /** Waits until the machine has every write that was acknowledged, on any node, before this call. */
  async sync(options: WaitOptions = {}): Promise<void> {
    if (this.#link.failure) throw this.#link.failure;
    const budget = budgetOf(options, this.#link.endpoint.timeoutMs);
    await this.#progress.reach(await this.#readIndex.get(options), budget);
  }

  /** Waits until the machine has applied `index`, such as one that `propose` returned. */
  async reach(index: number, options: WaitOptions = {}): Promise<void> {
    const budget = budgetOf(options, this.#link.endpoint.timeoutMs);
    await this.#progress.reach(checkIndex("index", index), budget);
  }

  /** Stops feeding the machine, and resolves once none of its methods is running. */
  close(): Promise<void> {
    this.#link.end(new RaftSidecarError("closed", "the state machine was detached"));
    return this.#finished;
  }

  async #run(): Promise<void> {
    try {
      for (;;) {
        const event = await this.#inbox.take();
        if (event.kind === "entries") {
          await this.#machine.apply(event.entries, this.#positionAt(event.through));
          this.#applied(event.through, event.bytes);
        } else if (event.kind === "restore") await this.#restore(event.chunk);
        else if (event.kind === "snapshot") await event.upload.send(this.#machine.snapshot());
        else if (event.kind === "subscribed") this.#progress.subscribed(event.commit);
        else event.handled();
      }
    } catch (cause) {
      const message = `the state machine stopped after index ${this.index}: ${messageOf(cause)}`;
      this.#link.end(new RaftSidecarError("replica_failed", message, { cause, index: this.index }));
    }
  }

  async #restore(first: RestoreChunk): Promise<void> {
    const inbox = this.#inbox;
    const brokenOff = new RaftSidecarError("closed", "the snapshot's transfer broke off");
    let state = "reading" as "reading" | "whole" | "broken";
    async function* chunks(): AsyncGenerator<Uint8Array> {
      for (let chunk = first; ; await inbox.take()) {
        if (chunk.done) state = "whole";
        if (chunk.data.length > 0) yield chunk.data;
        if (chunk.done) return;
        const next = await inbox.peek();
        if (next.kind !== "restore" || next.chunk.offset === 0) break;
        chunk = next.chunk;
      }
      state = "broken";
      throw brokenOff;
    }
    try {
      await this.#machine.restore(chunks(), this.#positionAt(first.index));
    } catch (error) {
      if (state === "broken") return;
      throw error;
    }
    if (state !== "whole") throw new Error("restore() returned before the end of the snapshot");
    this.#applied(first.index, Infinity);
  }

  #positionAt(through: number): Position {
    return { cluster: this.#link.cluster as string, through };
  }

  #applied(index: number, bytes: number): void {
    this.#inbox.subscription.applied(index, bytes);
    this.#progress.advance(index);
  }
}
