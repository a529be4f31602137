import { NotAppliedError } from "../errors.js";

/** The extension types that stand for JavaScript values. docs/class-format.md defines them. */
export const enum ExtCode {
  Timestamp = -1,
  BigInt = 1,
  Tuple = 2,
  Set = 3,
  Map = 4,
  Record = 5,
}

/** Counted through extensions. It keeps recursion far from the stack's limit on every replica. */
export const MAX_DEPTH = 1024;
export const MAX_EXT_DEPTH = 32;
export const FIRST_DATE_MS = -62_135_596_800_000;
export const LAST_DATE_MS = 253_402_300_799_999;

/** A msgpack extension with no JavaScript form, such as Python's `Decimal`. It is written back unchanged. */
export class Ext {
  constructor(
    readonly code: number,
    readonly data: Uint8Array,
  ) {
    if (!Number.isInteger(code) || code < -128 || code > 127 || code === ExtCode.Timestamp) {
      throw new RangeError(`an Ext's code is from -128 to 127 and not -1, so it cannot be ${code}`);
    }
    if (!(data instanceof Uint8Array)) throw new TypeError("an Ext's data must be a Uint8Array");
    Object.freeze(this);
  }
}

export const tuples = new WeakSet<unknown[]>();

/** Makes an array that Python reads as a `tuple`. */
export function tuple<Items extends unknown[]>(...items: Items): Items {
  tuples.add(items);
  return items;
}

/** What a decoded `Date` had beyond its milliseconds, valid while it still has that time. */
export const finerTimes = new WeakMap<Date, { milliseconds: number; microseconds: number }>();

export function microsecondsOf(date: Date): number {
  const finer = finerTimes.get(date);
  return finer?.milliseconds === date.getTime() ? finer.microseconds : 0;
}

export type Class = abstract new (...args: never[]) => object;

/** Classes whose instances may travel: a list, or an object whose keys are their names in the log. */
export type Types = readonly Class[] | Readonly<Record<string, Class>>;

/** The classes of a `types` option, by name and by prototype. */
export class TypeRegistry {
  readonly classes = new Map<string, Class>();
  readonly recordNames = new Map<object, string>();
  readonly errorNames = new Map<object, string>();

  constructor(types: Types = []) {
    const named: [string, Class][] = Array.isArray(types)
      ? types.map((type) => [type?.name, type])
      : Object.entries(types);
    for (const [name, type] of named) {
      if (typeof type !== "function" || !name) throw new TypeError("types must be named classes");
      if (this.classes.has(name)) throw new TypeError(`types has two classes named ${name}`);
      this.classes.set(name, type);
      if (type.prototype instanceof Error) this.errorNames.set(type.prototype, name);
      else {
        checkVisible(type.prototype);
        this.recordNames.set(type.prototype, name);
      }
    }
  }
}

/** A use of a private member, as written or as TypeScript and esbuild compile it for older targets. */
const PRIVATE_USE = /this\.(#[\w$]+)|__(?:classPrivateField|private)Get\(this, ?(\w+)/g;
const PRIVATE_METHOD = /(?<!\.)#[\w$]+(?=\s*\()/g;

/**
 * Refuses a class that keeps state where a snapshot cannot see it. No reflection shows a private
 * field, so the class's source is searched for one.
 */
export function checkVisible(prototype: object | null): void {
  for (let at = prototype; at; at = Object.getPrototypeOf(at)) {
    const { name } = at.constructor;
    if (name === "Object") continue;
    const source = Function.prototype.toString.call(at.constructor);
    let problem = /^function \w+\(\) \{ \[native code\] \}$/.test(source)
      ? `a class that extends ${name} cannot be saved in a snapshot; keep the ${name} in a field`
      : undefined;
    const methods = new Set<string>(source.match(PRIVATE_METHOD));
    for (const [, field, compiledField] of source.matchAll(PRIVATE_USE)) {
      if (field ? methods.has(field) : compiledField.endsWith("_instances")) continue;
      problem = `${name}.${field ?? compiledField} is private, so a snapshot cannot hold it; make it an ordinary field`;
    }
    if (problem) throw new NotAppliedError("unsupported_value", problem);
  }
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && !!value && Object.getPrototypeOf(value) === Object.prototype;
}

/** Sets an own property, even one named `__proto__` or after an inherited setter. */
export function defineField(target: object, name: string, value: unknown): void {
  Object.defineProperty(target, name, {
    value,
    writable: true,
    enumerable: true,
    configurable: true,
  });
}

/**
 * What a key or member is compared by in Python, where `1`, `1n` and `true` are equal and bytes,
 * times and tuples compare by content. It is `undefined` for a value that cannot be a key.
 */
export function identityOf(key: unknown): unknown {
  if (typeof key === "boolean") return Number(key);
  if (typeof key === "bigint") {
    const rounded = Number(key);
    return Number.isFinite(rounded) && BigInt(rounded) === key ? rounded : key;
  }
  if (typeof key !== "object" || key === null) return key;
  if (key instanceof Date) return `time ${key.getTime()} ${microsecondsOf(key)}`;
  if (key instanceof Uint8Array) return `bytes ${Buffer.from(key).toString("hex")}`;
  if (key instanceof Ext) return `ext ${key.code} ${identityOf(key.data)}`;
  if (key instanceof Map || key instanceof Set || isPlainObject(key)) return undefined;
  if (Array.isArray(key) && !tuples.has(key)) return undefined;
  let identity = key.constructor?.name;
  for (const part of Object.values(key)) {
    const inner = identityOf(part);
    if (inner === undefined) return undefined;
    const text = `${typeof part === "string"}${inner}`;
    identity += ` ${text.length}:${text}`;
  }
  return identity;
}

/** Finds the earlier key of a collection that Python would hold equal to a new one. */
export class EqualKeys {
  readonly #collection: { has(key: unknown): boolean };
  #unusual: Map<unknown, unknown> | undefined;

  constructor(collection: { has(key: unknown): boolean }) {
    this.#collection = collection;
  }

  /** Returns the equal key, or `key` itself if it is the first; `undefined` if it cannot be a key. */
  first(key: unknown): unknown {
    if (typeof key === "string" || key === null) return key;
    if (typeof key === "number") return this.#unusual?.get(key) ?? key;
    const identity = identityOf(key);
    if (identity === undefined) return undefined;
    if (typeof identity === "number" && this.#collection.has(identity)) return identity;
    this.#unusual ??= new Map();
    if (!this.#unusual.has(identity)) this.#unusual.set(identity, key);
    return this.#unusual.get(identity);
  }
}
