import { RaftSidecarError } from "./errors.js";

export const PROTOCOL_VERSION = 1;
export const MAX_COMMAND_BYTES = 4 << 20;
export const MAX_COMMAND_DEPTH = 64;
export const MAX_COMMANDS = 1 << 16;
/** A frame's limit, less room for the fields beside a request's commands. */
export const MAX_REQUEST_BYTES = (16 << 20) - 1024;
export const MAX_EVENT_BYTES = 40 << 20;
export const MAX_NAME_BYTES = 256;
export const MAX_TIMEOUT_MS = 24 * 3600 * 1000;
export const SNAPSHOT_CHUNK_BYTES = 1 << 20;

/** A request with no `id`. Fields that are `undefined` are left out. */
export interface Request {
  op: string;
  [field: string]: unknown;
}

export interface WireError {
  code: string;
  message: string;
  not_applied?: boolean;
}

export interface HelloReply {
  node: string;
  cluster?: string;
  limits: { window_bytes: number; key_ttl_ms: number };
}

export interface RestoreChunk {
  index: number;
  offset: number;
  data: Uint8Array;
  done: boolean;
}

/** One element of an `entries` event. The object and its bytes are reused for the next one. */
export interface RawEntry {
  index: number;
  term: number;
  time: number;
  session: number | undefined;
  seq: number | undefined;
  eventTime: number | undefined;
  key: string | undefined;
  bytes: Buffer;
  start: number;
  end: number;
}

export type Role = "leader" | "follower" | "candidate" | "learner" | "joining";

/** This node's part in the cluster. `leader` is a node's name, or null while there is none. */
export interface RoleState {
  role: Role;
  leader: string | null;
  term: number;
}

/** A member of the cluster, with the fields of `raftsidecar status --json`. */
export interface Member {
  name: string;
  id: string;
  address: string;
  voter: boolean;
  alive: boolean;
  [field: string]: unknown;
}

/** A node's view of itself and its cluster, with the fields of `raftsidecar status --json`. */
export interface Status extends RoleState {
  node: string;
  id: string;
  cluster: string | null;
  ready: boolean;
  commit: number;
  first_index: number;
  snapshot_index: number;
  joint: boolean;
  failure_tolerance: number;
  members: Member[];
  [field: string]: unknown;
}

const TRANSIENT_CODES = new Set(["busy", "no_leader", "timeout", "shutting_down"]);

/** Whether the same request may succeed if it is sent again. */
export function isTransient(error: { code: string }): boolean {
  return TRANSIENT_CODES.has(error.code);
}

export function fromWire(error: WireError): RaftSidecarError {
  return new RaftSidecarError(error.code, error.message);
}

/** The `timeout_ms` that ends a request at the daemon when it ends here. */
export function timeoutField(deadline: number): number {
  return Math.min(Math.max(Math.ceil(deadline - performance.now()), 1), MAX_TIMEOUT_MS);
}

export function checkName(what: string, name: string): string {
  const isText = typeof name === "string" && name !== "" && name.isWellFormed();
  if (isText && Buffer.byteLength(name) <= MAX_NAME_BYTES) return name;
  throw new RangeError(`${what} must be a string of 1 to ${MAX_NAME_BYTES} bytes of UTF-8`);
}

export function checkIndex(what: string, index: number): number {
  if (Number.isSafeInteger(index) && index >= 0) return index;
  throw new RangeError(`${what} must be a whole number, 0 or more, not ${String(index)}`);
}

export function toMilliseconds(what: string, time: Date | number): number {
  const milliseconds = time instanceof Date ? time.getTime() : time;
  if (Number.isSafeInteger(milliseconds)) return milliseconds;
  throw new RangeError(`${what} must be a valid Date or whole Unix milliseconds, not ${time}`);
}
