/** The Node SDK of raftsidecar. docs/node.md is its guide. */

export type { Fence, WriteOptions } from "./batch.js";
export { type Context, context, withContext } from "./class/context.js";
export type { Dictionary, DictionaryOptions, Versioned } from "./class/dictionary.js";
export type {
  Caller,
  CommandName,
  ReadOptions,
  Replica,
  ReplicateOptions,
} from "./class/replica.js";
export type { WaitOptions } from "./deadlines.js";
export type { EntriesOptions } from "./entries.js";
export {
  AppliedError,
  type ErrorCode,
  NotAppliedError,
  type Outcome,
  OutcomeUnknownError,
  RaftSidecarError,
} from "./errors.js";
export { type Entry, Undecodable } from "./inbox.js";
export type { Lock, LockOptions } from "./lock.js";
export type { Attachment, AttachOptions, Position, StateMachine } from "./machine.js";
export type { Member, Role, RoleState, Status } from "./protocol.js";
export {
  type ConnectOptions,
  connect,
  type ProposeManyOptions,
  type ProposeOptions,
  type Sidecar,
  type SidecarEvents,
  type WaitForIndexOptions,
} from "./sidecar.js";
export { Ext, type Types, tuple } from "./values/model.js";
