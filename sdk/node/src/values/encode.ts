import { NotAppliedError } from "../errors.js";
import { Writer } from "../msgpack/writer.js";
import { MAX_COMMAND_DEPTH } from "../protocol.js";
import {
  EqualKeys,
  Ext,
  ExtCode,
  FIRST_DATE_MS,
  LAST_DATE_MS,
  MAX_DEPTH,
  MAX_EXT_DEPTH,
  microsecondsOf,
  TypeRegistry,
  tuples,
} from "./model.js";

const SHOWN_STEPS = 12;
const LONGEST_CHECKED_ARRAY = 1024;

/** Unwinds an encoding, and gathers the way to the value at fault as it goes. */
class Refusal {
  readonly steps: string[] = [];
  readonly containers: object[] = [];

  constructor(
    readonly problem: string,
    readonly details: { code?: string; shared?: object } = {},
  ) {}

  place(root: string): string {
    const steps = this.steps.toReversed();
    return root + steps.slice(0, SHOWN_STEPS).join("") + (steps.length > SHOWN_STEPS ? "…" : "");
  }

  toError(root: string): NotAppliedError {
    const isCycle = new Set(this.containers).size < this.containers.length;
    const code = (!isCycle && this.details.code) || "unsupported_value";
    return new NotAppliedError(
      code,
      `${this.place(root)} ${isCycle ? "is a cycle" : this.problem}`,
    );
  }
}

function within(thrown: unknown, container: object, step: string): unknown {
  if (thrown instanceof Refusal) {
    thrown.steps.push(step);
    thrown.containers.push(container);
  }
  return thrown;
}

function stepTo(key: unknown): string {
  if (typeof key !== "string") return `[${typeof key === "object" ? "…" : String(key)}]`;
  return /^[A-Za-z_$][\w$]{0,39}$/.test(key) ? `.${key}` : `[${JSON.stringify(key.slice(0, 40))}]`;
}

/** Writes values so that they decode exactly as they were, and refuses any other by its place. */
export class Encoder {
  readonly #types: TypeRegistry;
  #writer = new Writer();
  #depthLimit = MAX_DEPTH;
  #extDepth = 0;
  /** The objects met so far, while writing state. */
  #seen: Set<object> | undefined;

  constructor(types: TypeRegistry) {
    this.#types = types;
  }

  /** Writes all or part of a command. `depth` containers lie around it, and errors call it `root`. */
  write(writer: Writer, value: unknown, root = "command", depth = 0): void {
    const refusal = this.#run(writer, value, depth, MAX_COMMAND_DEPTH, undefined);
    if (refusal) throw refusal.toError(root);
  }

  /** Writes state, which must also be a tree, with nothing that a command would get converted. */
  writeState(writer: Writer, value: unknown, root: string): void {
    const refusal = this.#run(writer, value, 1, MAX_DEPTH, new Set());
    if (!refusal) return;
    const { shared } = refusal.details;
    if (!shared) throw refusal.toError(root);
    // With the object counted as met, a second pass stops at its first place.
    const first = this.#run(new Writer(), value, 1, MAX_DEPTH, new Set([shared]));
    const places = `${first?.place(root)} and ${refusal.place(root)}`;
    const message = `${places} are one object, which a snapshot would restore as two; store a copy`;
    throw new NotAppliedError("unsupported_value", message);
  }

  /** Encodes a value on its own. With `asState`, nothing that it holds may be converted or shared. */
  encode(value: unknown, root: string, asState = false): Uint8Array {
    scratch.truncate(0);
    const refusal = this.#run(scratch, value, 0, MAX_DEPTH, asState ? new Set() : undefined);
    if (refusal) throw refusal.toError(root);
    return new Uint8Array(scratch.take());
  }

  #run(
    writer: Writer,
    value: unknown,
    depth: number,
    limit: number,
    seen: Set<object> | undefined,
  ) {
    const idle = this.#writer;
    this.#writer = writer;
    this.#depthLimit = limit;
    this.#extDepth = 0;
    this.#seen = seen;
    try {
      this.#value(value, depth);
      return undefined;
    } catch (thrown) {
      if (thrown instanceof Refusal) return thrown;
      throw thrown;
    } finally {
      this.#writer = idle;
      this.#seen = undefined;
    }
  }

  #value(value: unknown, depth: number): void {
    const writer = this.#writer;
    if (typeof value === "string") {
      if (!value.isWellFormed()) throw new Refusal("has a lone surrogate, which UTF-8 cannot hold");
      writer.string(value);
    } else if (typeof value === "number") {
      if (Number.isSafeInteger(value) && !Object.is(value, -0)) writer.integer(value);
      else writer.float(value);
    } else if (value === null) writer.nil();
    else if (typeof value === "object") this.#object(value, depth);
    else if (typeof value === "boolean") writer.boolean(value);
    else if (typeof value === "bigint") this.#bigint(value);
    else if (value === undefined) throw new Refusal("is undefined; use null");
    else throw new Refusal(`is a ${typeof value}, which cannot be replicated`);
  }

  #object(value: object, depth: number): void {
    const prototype = Object.getPrototypeOf(value);
    if (this.#seen && prototype !== Ext.prototype) {
      if (this.#seen.has(value)) throw new Refusal("is shared", { shared: value });
      this.#seen.add(value);
      checkUnadorned(value);
    }
    if (prototype === Array.prototype) {
      const array = value as unknown[];
      const mark = tuples.has(array) ? this.#openExt() : undefined;
      this.#array(array, array, depth);
      if (mark !== undefined) this.#closeExt(ExtCode.Tuple, mark);
    } else if (prototype === Object.prototype) this.#fields(value, depth);
    else if (prototype === Uint8Array.prototype || prototype === Buffer.prototype) {
      if (this.#seen && prototype === Buffer.prototype) {
        throw new Refusal(
          "is a Buffer, which would be restored as a Uint8Array; store one of those",
        );
      }
      this.#writer.binary(value as Uint8Array);
    } else if (prototype === Map.prototype) this.#map(value as Map<unknown, unknown>, depth);
    else if (prototype === Set.prototype) this.#set(value as Set<unknown>, depth);
    else if (prototype === Date.prototype) this.#date(value as Date);
    else if (value instanceof Ext) {
      this.#writer.extensionHeader(value.code, value.data.length);
      this.#writer.raw(value.data);
    } else this.#record(value, prototype, depth);
  }

  #array(items: unknown[], container: object, depth: number): void {
    this.#checkDepth(depth);
    this.#writer.arrayHeader(items.length);
    let i = 0;
    try {
      for (; i < items.length; i++) this.#value(items[i], depth + 1);
    } catch (thrown) {
      throw within(thrown, container, `[${i}]`);
    }
  }

  #fields(object: object, depth: number): void {
    this.#checkDepth(depth);
    const names = Object.keys(object);
    if (this.#seen || Object.getOwnPropertySymbols(object).length > 0) checkFields(object);
    this.#writer.mapHeader(names.length);
    let i = 0;
    try {
      for (; i < names.length; i++) {
        this.#value(names[i], depth + 1);
        this.#value((object as Record<string, unknown>)[names[i]], depth + 1);
      }
    } catch (thrown) {
      throw within(thrown, object, stepTo(names[i]));
    }
  }

  #map(map: Map<unknown, unknown>, depth: number): void {
    // With only strings as keys, a bare map would be read as an object.
    const mark = allStrings(map.keys()) ? this.#openExt() : undefined;
    this.#checkDepth(depth);
    this.#writer.mapHeader(map.size);
    for (const [key, value] of map) {
      try {
        this.#value(key, depth + 1);
        this.#value(value, depth + 1);
      } catch (thrown) {
        throw within(thrown, map, stepTo(key));
      }
    }
    if (mark === undefined) checkKeys(map, "key");
    else this.#closeExt(ExtCode.Map, mark);
  }

  #set(set: Set<unknown>, depth: number): void {
    const mark = this.#openExt();
    this.#array([...set], set, depth);
    checkKeys(set, "member");
    this.#closeExt(ExtCode.Set, mark);
  }

  #record(record: object, prototype: object | null, depth: number): void {
    if (!prototype) throw new Refusal("is an object with no prototype; use a Map, or {...it}");
    const name = this.#types.recordNames.get(prototype);
    if (name === undefined) {
      const type = prototype.constructor?.name || "a class with no name";
      throw new Refusal(
        `is an instance of ${type}; use plain data, or list your class in \`types\``,
      );
    }
    const mark = this.#openExt();
    this.#writer.arrayHeader(2);
    this.#writer.string(name);
    this.#fields(record, depth + 1);
    this.#closeExt(ExtCode.Record, mark);
  }

  #bigint(value: bigint): void {
    const fits = value >= -(2n ** 63n) && value < 2n ** 64n;
    if (fits && !Number.isSafeInteger(Number(value))) this.#writer.integer64(value);
    else {
      const mark = this.#openExt();
      this.#writer.raw(Buffer.from(value.toString(16)));
      this.#closeExt(ExtCode.BigInt, mark);
    }
  }

  #date(date: Date): void {
    const time = date.getTime();
    if (!(time >= FIRST_DATE_MS && time <= LAST_DATE_MS)) {
      throw new Refusal("is a Date that is invalid, or outside the years 1 to 9999");
    }
    const seconds = Math.floor(time / 1000);
    const nanoseconds = (time - seconds * 1000) * 1e6 + microsecondsOf(date) * 1000;
    const writer = this.#writer;
    if (seconds < 0 || seconds >= 2 ** 34) {
      writer.extensionHeader(ExtCode.Timestamp, 12);
      writer.uint32(nanoseconds);
      writer.uint64(BigInt.asUintN(64, BigInt(seconds)));
      return;
    }
    const high = nanoseconds * 4 + Math.floor(seconds / 2 ** 32);
    writer.extensionHeader(ExtCode.Timestamp, high === 0 ? 4 : 8);
    if (high !== 0) writer.uint32(high);
    writer.uint32(seconds >>> 0);
  }

  #openExt(): number {
    if (++this.#extDepth <= MAX_EXT_DEPTH) return this.#writer.length;
    throw new Refusal(`lies inside more than ${MAX_EXT_DEPTH} Maps, Sets and class instances`);
  }

  #closeExt(code: ExtCode, mark: number): void {
    this.#extDepth--;
    this.#writer.wrapInExtension(code, mark);
  }

  #checkDepth(depth: number): void {
    // The daemon does not look inside an extension, so its limit ends there.
    const limit = this.#extDepth > 0 ? MAX_DEPTH : this.#depthLimit;
    if (depth < limit) return;
    const code = limit === MAX_COMMAND_DEPTH ? "too_large" : undefined;
    throw new Refusal(`is nested more than ${limit} levels deep`, { code });
  }
}

const scratch = new Writer();

/** For values that hold no instance of a user's class. */
export const PLAIN_ENCODER = new Encoder(new TypeRegistry());

/** The first own property that is not an ordinary field, if there is one. */
export function findHiddenField(object: object): string | undefined {
  for (const key of Reflect.ownKeys(object)) {
    const property = Object.getOwnPropertyDescriptor(object, key) as PropertyDescriptor;
    if (typeof key === "symbol" || !property.enumerable || !("value" in property))
      return String(key);
  }
  return undefined;
}

export function hiddenFieldProblem(name: string): string {
  return `has ${name} as a symbol key, accessor or hidden property; make it an ordinary field`;
}

function checkFields(object: object): void {
  const hidden = findHiddenField(object);
  if (hidden !== undefined) throw new Refusal(hiddenFieldProblem(hidden));
}

/** Refuses what a restored copy of the object would lack. */
function checkUnadorned(object: object): void {
  if (!Object.isExtensible(object))
    throw new Refusal("is frozen or sealed, which a restored copy would not be");
  // Listing the keys of a long array would cost more than writing it.
  const isShortArray = Array.isArray(object) && object.length <= LONGEST_CHECKED_ARRAY;
  if (!(isShortArray || object instanceof Map || object instanceof Set || object instanceof Date))
    return;
  const extra = Object.keys(object)[isShortArray ? (object as unknown[]).length : 0];
  if (extra !== undefined)
    throw new Refusal(`has a property ${extra}, which its type cannot carry`);
}

function allStrings(keys: Iterable<unknown>): boolean {
  for (const key of keys) if (typeof key !== "string") return false;
  return true;
}

function checkKeys(collection: Map<unknown, unknown> | Set<unknown>, noun: string): void {
  const keys = new EqualKeys(collection);
  for (const key of collection.keys()) {
    const first = keys.first(key);
    if (first === undefined) {
      throw new Refusal(`has an object, array, Map or Set as a ${noun}; use a string or a number`);
    }
    if (!Object.is(first, key)) throw new Refusal(`has two ${noun}s that equal ${String(key)}`);
  }
}
