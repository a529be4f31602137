import type { Batch } from "../batch.js";
import { messageOf, RaftSidecarError } from "../errors.js";
import type { Link } from "../link.js";
import { Progress } from "../progress.js";
import { Proposer } from "../proposer.js";
import type { RawEntry, RestoreChunk } from "../protocol.js";
import { type Consumer, type SnapshotUpload, Subscription } from "../subscription.js";
import type { Applier } from "./applier.js";

/**
 * Joins an applier to the daemon, and gives each caller the result of its own entry. Calls and
 * entries share one connection, so a commit costs one read, and entries are applied in place.
 */
export class Driver implements Consumer {
  readonly proposer: Proposer<string, unknown[]>;
  readonly progress: Progress;
  readonly #link: Link;
  readonly #applier: Applier;
  readonly #subscription: Subscription;
  /** Committed batches whose entries are still to come, by their first index. */
  readonly #awaited = new Map<number, Batch>();
  /** Repeats of a key whose first entry this replica has not reached yet. */
  readonly #repeats = new Set<Batch>();
  /** The batch whose entries are being applied. */
  #current: Batch | undefined;
  #restoreChunks: Uint8Array[] = [];

  constructor(link: Link, applier: Applier, replica: string) {
    this.#link = link;
    this.#applier = applier;
    this.proposer = new Proposer(link, applier.writeCall, (batch) => this.#committed(batch));
    this.progress = new Progress(link);
    this.#subscription = new Subscription(link, { after: 0, replica }, this);
    link.observe({ ended: (error) => this.#ended(error) });
  }

  subscribed(commit: number): void {
    this.progress.subscribed(commit);
  }

  entry(entry: RawEntry): void {
    const batch = this.#current ?? this.#batchStartingAt(entry);
    const settle = batch?.callers[batch.told];
    let result: unknown;
    try {
      result = this.#applier.apply(entry, settle !== undefined);
    } catch (error) {
      this.#stop(error, entry.index);
      return;
    }
    if (!batch) return;
    settle?.(result);
    if (++batch.told < batch.count) this.#current = batch;
    else {
      this.#current = undefined;
      this.#forget(batch);
    }
  }

  through(index: number, eventBytes: number): void {
    this.#advance(index, eventBytes);
    try {
      this.#applier.checkState();
    } catch (error) {
      this.#warnOfSnapshot(error);
    }
  }

  restore({ index, offset, data, done }: RestoreChunk): void {
    if (offset === 0) this.#restoreChunks = [];
    this.#restoreChunks.push(data);
    if (!done) return;
    try {
      this.#applier.restore(Buffer.concat(this.#restoreChunks.splice(0)), index);
    } catch (error) {
      this.#stop(error, index);
      return;
    }
    for (const batch of this.#awaited.values())
      if (batch.index <= index) this.#answerFromKept(batch);
    this.#advance(index, Infinity);
  }

  snapshotRequest(upload: SnapshotUpload): void {
    try {
      void upload.send([this.#applier.snapshot()]);
    } catch (error) {
      upload.decline(messageOf(error));
      this.#warnOfSnapshot(error);
    }
  }

  interrupted(): void {
    this.#restoreChunks = [];
  }

  #batchStartingAt({ session, seq, index }: RawEntry): Batch | undefined {
    if (session === undefined) return undefined;
    if (session === this.proposer.session.id) this.proposer.session.seen(seq as number, index);
    return this.#awaited.size > 0 ? this.#awaited.get(index) : undefined;
  }

  #committed(batch: Batch): void {
    if (batch.index <= this.progress.index) this.#answerFromKept(batch);
    else if (batch.duplicate) this.#repeats.add(batch);
    else this.#awaited.set(batch.index, batch);
  }

  #advance(index: number, bytes: number): void {
    for (const batch of this.#repeats) if (batch.index <= index) this.#answerFromKept(batch);
    this.#subscription.applied(index, bytes);
    this.progress.advance(index);
  }

  /** Answers callers whose entries were applied unseen: a repeated key, or a restore passed them. */
  #answerFromKept(batch: Batch): void {
    batch.callers.forEach((settle, offset) => {
      try {
        settle(this.#applier.keptResult(batch.index + offset));
      } catch (error) {
        settle(Promise.reject(error));
      }
    });
    this.#forget(batch);
  }

  #forget(batch: Batch): void {
    if (batch.duplicate) this.#repeats.delete(batch);
    else this.#awaited.delete(batch.index);
    this.#link.endpoint.deadlines.remove(batch);
  }

  #warnOfSnapshot(cause: unknown): void {
    const code = cause instanceof RaftSidecarError ? cause.code : "replica_failed";
    const message = `this replica cannot give snapshots, so the log will grow: ${messageOf(cause)}`;
    this.#link.endpoint.warn(new RaftSidecarError(code, message, { cause }));
  }

  #stop(cause: unknown, index: number): void {
    const message = `the replica stopped at index ${index}: ${messageOf(cause)}`;
    const isOurs = cause instanceof RaftSidecarError;
    this.#link.end(
      isOurs ? cause : new RaftSidecarError("replica_failed", message, { cause, index }),
    );
  }

  #ended(error: RaftSidecarError): void {
    for (const batch of [...this.#awaited.values(), ...this.#repeats]) {
      batch.fail(error);
      this.#forget(batch);
    }
  }
}
