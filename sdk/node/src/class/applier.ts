import { types as nodeTypes } from "node:util";
import { AppliedError, messageOf, NotAppliedError, RaftSidecarError } from "../errors.js";
import { DecodeError, Kind, Reader } from "../msgpack/reader.js";
import type { Writer } from "../msgpack/writer.js";
import { checkIndex, checkName, type RawEntry } from "../protocol.js";
import { Decoder } from "../values/decode.js";
import { Encoder, PLAIN_ENCODER } from "../values/encode.js";
import { TypeRegistry, type Types } from "../values/model.js";
import { running } from "./context.js";
import { KeptResults } from "./results.js";
import { Snapshots } from "./snapshot.js";

/** State is tried for a snapshot after a command's 1st, 2nd, 4th … run, up to these limits. */
const LAST_CHECKED_RUN = 256;
const MAX_CHECKED_BYTES = 256 * 1024;

/** How far a result with no exact copy is taken apart. It may be a cycle, so there is a limit. */
const MAX_WRAPPERS = 3;

const RESOURCE_ERROR = /call stack size|allocation failed|out of memory|invalid string length/i;

interface Command {
  readonly name: string;
  readonly encodedName: Uint8Array;
  readonly argumentsPlace: string;
  readonly method: (...args: unknown[]) => unknown;
  runs: number;
}

export interface ClassOptions {
  commands: readonly string[] | Readonly<Record<string, string>>;
  types?: Types;
  skip?: Iterable<number>;
}

/** Applies entries to a user's instance by the rules of docs/class-format.md. It does no I/O. */
export class Applier {
  readonly #instance: object;
  readonly #byMethod = new Map<string, Command>();
  readonly #byName = new Map<string, Command>();
  readonly #skip = new Set<number>();
  readonly #encoder: Encoder;
  readonly #decoder: Decoder;
  readonly #results: KeptResults;
  readonly #snapshots: Snapshots;
  readonly #reader = new Reader(Buffer.alloc(0));
  /** Commands come in runs, and matching the last one's bytes is cheaper than making a string. */
  #latest: Command | undefined;
  #checkIsDue = false;
  #checksAreCheap = true;

  constructor(instance: object, options: ClassOptions) {
    const commands = options?.commands;
    if (typeof instance !== "object" || !instance || typeof commands !== "object" || !commands) {
      throw new TypeError(
        'give an instance and its commands: new Bank(), { commands: ["deposit"] }',
      );
    }
    this.#instance = instance;
    const pairs = Array.isArray(commands)
      ? commands.map((name) => [name, name])
      : Object.entries(commands);
    for (const [method, name] of pairs) this.#addCommand(method, name);
    for (const index of options.skip ?? []) this.#skip.add(checkIndex("an index in skip", index));
    const types = new TypeRegistry(options.types);
    this.#encoder = new Encoder(types);
    this.#decoder = new Decoder(types, "throw");
    this.#results = new KeptResults(types, this.#encoder, this.#decoder);
    this.#snapshots = new Snapshots(instance, this.#encoder, this.#decoder);
  }

  /** Writes a call as `[name, [args…]]`. */
  readonly writeCall = (writer: Writer, method: string, args: unknown[]): void => {
    const command = this.#byMethod.get(method);
    if (!command) {
      const known = [...this.#byMethod.keys()].join(", ");
      throw new NotAppliedError(
        "unknown_command",
        `${String(method)} is not in commands: ${known}`,
      );
    }
    if (running.entry) throw new Error("a command cannot make a call: every replica would make it");
    while (args.length > 0 && args[args.length - 1] === undefined) args.pop();
    writer.arrayHeader(2);
    writer.string(command.name);
    this.#encoder.write(writer, args, command.argumentsPlace, 1);
  };

  /**
   * Applies one entry. For a caller who waits here, it returns the command's result, or a rejected
   * promise of its exception. It throws only if the replica must stop.
   */
  apply(entry: RawEntry, hasCaller: boolean): unknown {
    const reader = this.#reader.reset(entry.bytes, entry.start, entry.end);
    const isSkipped = this.#skip.size > 0 && this.#skip.has(entry.index);
    if (isSkipped || reader.kind() !== Kind.Array || reader.arrayHeader() !== 2) {
      return ignored(entry, hasCaller);
    }
    let command =
      this.#latest && reader.literal(this.#latest.encodedName) ? this.#latest : undefined;
    let name: string;
    let args: unknown[];
    try {
      name = command?.name ?? reader.string();
      args = this.#decoder.readArray(reader, 1);
    } catch (error) {
      if (error instanceof DecodeError) return ignored(entry, hasCaller);
      const code = error instanceof RaftSidecarError ? error.code : "replica_failed";
      throw stopped(code, entry, messageOf(error), error);
    }
    command ??= this.#byName.get(name);
    this.#latest = command;
    if (!command) {
      throw stopped(
        "unknown_command",
        entry,
        `it has no command ${JSON.stringify(name.slice(0, 80))}`,
      );
    }
    let result: unknown;
    let failed = false;
    running.entry = entry;
    try {
      result = command.method.apply(this.#instance, args);
    } catch (thrown) {
      if (mayDiffer(thrown))
        throw stopped("replica_failed", entry, `${name}: ${messageOf(thrown)}`, thrown);
      result = thrown;
      failed = true;
    } finally {
      running.entry = undefined;
    }
    if (result instanceof Promise) {
      throw stopped(
        "replica_failed",
        entry,
        `${name} returned a promise, and commands cannot wait`,
      );
    }
    if (command.runs < LAST_CHECKED_RUN && (command.runs++ & command.runs) === 0)
      this.#checkIsDue = true;
    if (entry.key !== undefined) this.#results.keep(entry.index, entry.time, failed, result);
    if (!hasCaller) return undefined;
    if (failed) return Promise.reject(result);
    return this.detach(result);
  }

  /** Copies a value that may be part of the state: later commands change that, and its caller may. */
  detach<Value>(value: Value, wrappers = MAX_WRAPPERS): Value {
    if (typeof value !== "object" || value === null) return value;
    try {
      return this.#decoder.decode(this.#encoder.encode(value, "result", true)) as Value;
    } catch {
      // What has no exact copy is not state, but may wrap some, as `{ orders, next: undefined }` does.
      if (wrappers === 0) return value;
      const copy = (part: unknown): unknown => this.detach(part, wrappers - 1);
      const prototype = Object.getPrototypeOf(value);
      if (prototype === Array.prototype) return (value as unknown[]).map(copy) as Value;
      if (prototype !== Object.prototype && value !== this.#instance) return value;
      const fields = Object.entries(value).map(([name, part]) => [name, copy(part)]);
      return Object.setPrototypeOf(Object.fromEntries(fields), prototype);
    }
  }

  /** Returns the result of a command that this process did not see run, or throws its exception. */
  keptResult(index: number): unknown {
    return this.#results.replay(index);
  }

  snapshot(): Buffer {
    return this.#snapshots.save(this.#results.all());
  }

  restore(bytes: Buffer, index: number): void {
    this.#results.replace(this.#snapshots.restore(bytes, index));
    this.#checksAreCheap &&= bytes.length <= MAX_CHECKED_BYTES;
  }

  /**
   * Throws, at most once, if recent commands made the state unfit for a snapshot. The first
   * snapshot may be months away, and this finds the fault while the code is being written.
   */
  checkState(): void {
    if (!this.#checkIsDue || !this.#checksAreCheap) return;
    this.#checkIsDue = false;
    this.#checksAreCheap = false;
    this.#checksAreCheap = this.#snapshots.save([]).length <= MAX_CHECKED_BYTES;
  }

  #addCommand(methodName: string, name: string): void {
    const method = (this.#instance as Record<string, unknown>)[methodName];
    const place = `${this.#instance.constructor?.name}.${String(methodName)}`;
    if (typeof method !== "function") throw new TypeError(`${place} is not a method`);
    if (nodeTypes.isAsyncFunction(method) || nodeTypes.isGeneratorFunction(method)) {
      throw new TypeError(
        `${place} is async or a generator, and a command must run to its end at once`,
      );
    }
    if (this.#byName.has(checkName("a command's name", name))) {
      throw new TypeError(`commands has the name ${name} twice`);
    }
    const encodedName = PLAIN_ENCODER.encode(name, "name");
    const command = {
      name,
      encodedName,
      argumentsPlace: `${place}'s arguments`,
      method,
      runs: 0,
    } as Command;
    this.#byMethod.set(methodName, command);
    this.#byName.set(name, command);
  }
}

/** Whether other nodes may not have met this exception, so that it cannot be a command's result. */
function mayDiffer(thrown: unknown): boolean {
  const seen = new Set<unknown>();
  for (
    let error = thrown;
    nodeTypes.isNativeError(error) && !seen.has(error);
    error = error.cause
  ) {
    const { syscall, code } = error as NodeJS.ErrnoException;
    if (syscall !== undefined || code === "ERR_MEMORY_ALLOCATION_FAILED") return true;
    if (error.name === "RangeError" && RESOURCE_ERROR.test(error.message)) return true;
    seen.add(error);
  }
  return false;
}

function ignored({ index }: RawEntry, hasCaller: boolean): unknown {
  if (!hasCaller) return undefined;
  const message = `the command is at index ${index}, which this replica skips`;
  return Promise.reject(new AppliedError("result_unavailable", message, { index }));
}

function stopped(
  code: string,
  { index }: RawEntry,
  why: string,
  cause?: unknown,
): RaftSidecarError {
  const fix =
    code === "replica_failed" ? "Remove the cause and restart it" : "Restart it with newer code";
  const message = `the replica stopped at index ${index}: ${why}. ${fix}, or give every replica skip: [${index}]`;
  return new RaftSidecarError(code, message, cause === undefined ? { index } : { index, cause });
}
