import { type Batch, type BatchOwner, NO_BYTES } from "./batch.js";
import type { Connection } from "./connection.js";
import { UNLIMITED } from "./deadlines.js";
import { RaftSidecarError } from "./errors.js";
import { EncodedArray } from "./frames.js";
import { hasTimeToRetry, type Link, type LinkObserver, RETRY_MS } from "./link.js";
import { fromWire, isTransient, timeoutField, type WireError } from "./protocol.js";

/** How much may be sent and unsettled. It bounds the socket's buffer and the cost of a resend. */
const WINDOW_BYTES = 4 << 20;
const COMMITTED_REFUSALS = new Set(["fenced", "key_mismatch", "table_full"]);

interface ProposeReply {
  index: number;
  duplicate?: boolean;
}

export interface SessionHandler {
  /** The batch has its index. Its callers are the handler's to tell, and its deadline to remove. */
  committed(batch: Batch): void;
  /** The session no longer holds this many bytes. */
  released(weight: number): void;
}

/**
 * Gets each batch into the log once and in order. Batches are numbered when first sent, and stay
 * queued until they are answered or given up; after any trouble all that remain are sent again.
 */
export class Session implements BatchOwner, LinkObserver {
  /** The daemon's number for this session, once it is open. */
  id: number | undefined;
  readonly #link: Link;
  readonly #handler: SessionHandler;
  #opening = false;
  #expiry: RaftSidecarError | undefined;
  #nextSeq = 1;
  #settled = 0;

  #head: Batch | undefined;
  #tail: Batch | undefined;
  /** The first batch that has not been sent since the last rewind. */
  #cursor: Batch | undefined;
  #unsettledBytes = 0;
  #unanswered = 0;
  /** Set while a resend is due. Nothing is sent meanwhile, since it would land behind a gap. */
  #resend: NodeJS.Timeout | undefined;

  constructor(link: Link, handler: SessionHandler) {
    this.#link = link;
    this.#handler = handler;
    link.observe(this);
  }

  /** Queues a batch for the next `pump`. */
  enqueue(batch: Batch): void {
    if (this.#tail) this.#tail.next = batch;
    else this.#head = batch;
    this.#tail = batch;
    this.#cursor ??= batch;
    this.#link.endpoint.deadlines.add(batch);
  }

  /** Sends what may be sent. */
  pump(): void {
    const { connection } = this.#link;
    if (!this.#cursor || !connection || this.#resend || this.#expiry) return;
    if (this.id === undefined) {
      this.#open();
      return;
    }
    for (let batch: Batch | undefined = this.#cursor; batch; batch = batch.next) {
      if (batch.callers.length === 0) {
        // Numbers that were given up are a gap until `settled` can pass them.
        if (batch.seq > 0 && !batch.answered) break;
      } else if (!batch.answered) {
        if (batch.seq === 0 && this.#unsettledBytes >= WINDOW_BYTES) break;
        this.#send(connection, batch);
      }
      this.#cursor = batch.next;
    }
    connection.flush();
  }

  /** Takes an entry of this session as the answer to its batch, if the reply has not come yet. */
  seen(seq: number, index: number): void {
    if (seq <= this.#settled) return;
    let batch = this.#head;
    while (batch && batch.seq < seq) batch = batch.next;
    if (batch?.seq !== seq || batch.answered) return;
    this.#commit(batch, { index });
    this.#advance();
  }

  timeoutError(batch: Batch): RaftSidecarError {
    if (batch.index > 0) return this.#link.timeoutError("this replica to apply the command");
    const { connection, role } = this.#link;
    if (connection && !batch.atDaemon) {
      if (batch.lastError) return batch.lastError;
      if (!role?.leader && batch.doubts === 0) {
        const message = "the cluster has no leader: see `raftsidecar status`";
        return new RaftSidecarError("no_leader", message);
      }
    }
    return this.#link.timeoutError("the command to commit");
  }

  abandoned(batch: Batch): void {
    // One that is with the daemon stays until its answer, which most often leaves no gap.
    if (batch.seq === 0) this.#release(batch);
    this.#advance();
  }

  opened(): void {
    this.pump();
  }

  lost(): void {
    this.#rewind();
  }

  ended(error: RaftSidecarError): void {
    clearTimeout(this.#resend);
    this.#failAll(error);
  }

  #open(): void {
    if (this.#opening) return;
    this.#opening = true;
    this.#link.request<{ session: number; cluster: string }>({ op: "session" }, UNLIMITED).then(
      ({ session, cluster }) => {
        this.#opening = false;
        this.#link.learnCluster(cluster);
        this.id = session;
        this.pump();
      },
      (error: RaftSidecarError) => {
        this.#opening = false;
        this.#failAll(error);
      },
    );
  }

  #send(connection: Connection, batch: Batch): void {
    if (batch.seq === 0) {
      batch.seq = this.#nextSeq;
      this.#nextSeq += batch.count;
      this.#unsettledBytes += batch.weight;
    }
    batch.doubts++;
    this.#unanswered++;
    const request = {
      op: "propose",
      session: this.id,
      seq: batch.seq,
      settled: this.#settled,
      timeout_ms: timeoutField(batch.deadline),
      key: batch.terms.key,
      fence: batch.terms.fence,
      event_times: batch.eventTimes,
      commands: new EncodedArray(batch.count, batch.commands),
    };
    batch.requestId = connection.queue<ProposeReply>(request, (error, reply) => {
      if (error) this.#refused(batch, error);
      else this.#commit(batch, reply);
      this.#advance();
    });
  }

  #commit(batch: Batch, { index, duplicate = false }: ProposeReply): void {
    this.#stopAwaiting(batch);
    batch.answered = true;
    batch.index = index;
    batch.duplicate = duplicate;
    this.#handler.committed(batch);
  }

  #refused(batch: Batch, error: WireError): void {
    this.#stopAwaiting(batch);
    const cause = fromWire(error);
    if (COMMITTED_REFUSALS.has(error.code)) {
      // The refusal is in the log under these numbers, so it answers every copy.
      batch.answered = true;
      batch.doubts = 0;
      this.#fail(batch, cause);
      return;
    }
    if (error.not_applied) batch.doubts--;
    if (error.code === "session_expired") {
      this.#expiry = cause;
      return;
    }
    if (isTransient(error) && hasTimeToRetry(batch)) batch.lastError = cause;
    else if (error.code !== "bad_seq") this.#fail(batch, cause);
    this.#resendSoon();
  }

  /** Settles the batches at the head that need nothing more, and sends what that lets through. */
  #advance(): void {
    for (let batch = this.#head; batch; batch = this.#head) {
      if (!batch.answered && (batch.callers.length > 0 || batch.atDaemon)) break;
      if (batch.seq > 0) {
        this.#settled = batch.seq + batch.count - 1;
        this.#unsettledBytes -= batch.weight;
      }
      if (this.#cursor === batch) this.#cursor = batch.next;
      this.#head = batch.next;
      batch.next = undefined;
      this.#release(batch);
    }
    if (!this.#head) this.#tail = undefined;
    if (this.#expiry && this.#unanswered === 0) this.#startAfresh(this.#expiry);
    else this.pump();
  }

  #resendSoon(): void {
    this.#resend ??= setTimeout(() => {
      this.#resend = undefined;
      // A resend displaces the copy at the daemon, and with it a definite `no_leader`.
      const isPointless = this.#head && this.#link.role?.leader === null;
      if (isPointless || (this.#expiry && this.#unanswered > 0)) this.#resendSoon();
      else this.#rewind();
    }, RETRY_MS);
  }

  #rewind(): void {
    for (let batch = this.#head; batch; batch = batch.next) this.#stopAwaiting(batch);
    this.#cursor = this.#head;
    this.#advance();
  }

  /** Moves to a new session. Only what certainly was not applied in the old one may go with it. */
  #startAfresh(expiry: RaftSidecarError): void {
    for (let batch = this.#head; batch; batch = batch.next) {
      if (!batch.answered && batch.doubts > 0) this.#fail(batch, expiry);
      batch.seq = 0;
    }
    this.id = undefined;
    this.#expiry = undefined;
    this.#nextSeq = 1;
    this.#settled = 0;
    this.#unsettledBytes = 0;
    this.#rewind();
  }

  #failAll(error: RaftSidecarError): void {
    for (let batch = this.#head; batch; batch = batch.next) {
      if (!batch.answered) this.#fail(batch, error);
    }
    this.#rewind();
  }

  #fail(batch: Batch, error: RaftSidecarError): void {
    this.#link.endpoint.deadlines.remove(batch);
    batch.fail(error);
  }

  #stopAwaiting(batch: Batch): void {
    if (batch.requestId === 0) return;
    this.#link.connection?.forget(batch.requestId);
    batch.requestId = 0;
    this.#unanswered--;
  }

  #release(batch: Batch): void {
    this.#handler.released(batch.weight);
    batch.weight = 0;
    batch.commands = NO_BYTES;
  }
}
