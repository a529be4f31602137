import { inspect } from "node:util";

/** What is known of a failed write. */
export type Outcome = "not_applied" | "unknown" | "applied";

/** The stable name of a failure. A newer daemon may add to these. */
export type ErrorCode =
  | "aborted"
  | "ahead_of_log"
  | "bad_request"
  | "bad_snapshot"
  | "busy"
  | "closed"
  | "command_failed"
  | "compacted"
  | "fenced"
  | "forbidden"
  | "key_mismatch"
  | "lock_held"
  | "lock_lost"
  | "no_leader"
  | "protocol_error"
  | "replica_failed"
  | "result_unavailable"
  | "session_expired"
  | "shutting_down"
  | "table_full"
  | "timeout"
  | "too_large"
  | "unknown_command"
  | "unknown_node"
  | "unknown_type"
  | "unreachable"
  | "unsupported_value"
  | "unsupported_version"
  | "wrong_app"
  | "wrong_cluster"
  | (string & {});

/** Every failure of the SDK or the daemon. A failed write is one of the three subclasses. */
export class RaftSidecarError extends Error {
  override readonly name: string = "RaftSidecarError";
  readonly code: ErrorCode;
  readonly outcome: Outcome = "not_applied";
  /** The entry that the error is about, where that is known. */
  readonly index: number | undefined;

  constructor(code: ErrorCode, message: string, details: { cause?: unknown; index?: number } = {}) {
    super(message, details);
    this.code = code;
    this.index = details.index;
  }
}

/** The write was not applied and never will be, so it is safe to make again. */
export class NotAppliedError extends RaftSidecarError {
  override readonly name = "NotAppliedError";
}

/** The write may have been applied, or may yet be. Only a repeat with the same `key` is safe. */
export class OutcomeUnknownError extends RaftSidecarError {
  override readonly name = "OutcomeUnknownError";
  override readonly outcome = "unknown";
}

/** The write is committed at `index`, but its result cannot be given. */
export class AppliedError extends RaftSidecarError {
  override readonly name = "AppliedError";
  override readonly outcome = "applied";
}

/** Turns the cause of a write's failure into an error that says what became of the write. */
export function withOutcome(
  error: RaftSidecarError,
  outcome: Outcome,
  index?: number,
): RaftSidecarError {
  const { code, message, cause } = error;
  const details = cause === undefined ? { index } : { index, cause };
  switch (outcome) {
    case "not_applied":
      return new NotAppliedError(code, `${message} (not applied)`, details);
    case "unknown":
      return new OutcomeUnknownError(code, `${message} (it may or may not be applied)`, details);
    case "applied":
      return new AppliedError(code, `${message} (committed at index ${index})`, details);
  }
}

export function cancelled(signal: AbortSignal | undefined): RaftSidecarError {
  return new RaftSidecarError("aborted", "the signal was aborted", { cause: signal?.reason });
}

const LIKELY_CAUSES: Record<string, string> = {
  ENOENT:
    "there is no such socket; start `raftsidecar run`, or set RAFTSIDECAR_SOCKET to its socket",
  ECONNREFUSED: "nothing listens there; the daemon has stopped, or the file is not a socket",
  EACCES: "permission is denied; add this user to the daemon's [ipc] group",
  ENOTDIR: "part of that path is not a folder",
};

export function unreachable(path: string, cause: Error | undefined): RaftSidecarError {
  const likely =
    LIKELY_CAUSES[(cause as NodeJS.ErrnoException | undefined)?.code ?? ""] ??
    cause?.message ??
    "it does not answer; it may be starting or paused";
  const message = `cannot reach the raftsidecar daemon at ${path}: ${likely}`;
  return new RaftSidecarError("unreachable", message, cause && { cause });
}

export function messageOf(thrown: unknown): string {
  if (thrown instanceof Error) return String(thrown.message);
  return typeof thrown === "string" ? thrown : inspect(thrown);
}
