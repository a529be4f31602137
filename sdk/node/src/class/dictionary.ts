import type { WriteOptions } from "../batch.js";
import type { WaitOptions } from "../deadlines.js";
import type { Endpoint } from "../link.js";
import { Decoder } from "../values/decode.js";
import { Encoder } from "../values/encode.js";
import { TypeRegistry, type Types } from "../values/model.js";
import { context } from "./context.js";
import { type ReadOptions, Replica } from "./replica.js";

type Item = [value: Uint8Array, version: number];

/** The dictionary's replicated class. Values stay encoded, so they are exact in either language. */
export class DictionaryState {
  items = new Map<string, Item>();

  set(...args: [key: string, value: Uint8Array]): number {
    const [key, value] = args;
    checkArguments(args.length === 2 && typeof key === "string" && value instanceof Uint8Array);
    const { index } = context();
    this.items.set(key, [value, index]);
    return index;
  }

  delete(...args: [key: string]): boolean {
    checkArguments(args.length === 1 && typeof args[0] === "string");
    return this.items.delete(args[0]);
  }

  compareAndSet(...args: [key: string, version: number, value: Uint8Array | null]): boolean {
    const [key, version, value] = args;
    checkArguments(args.length === 3 && typeof key === "string");
    checkArguments(Number.isInteger(version) || typeof version === "bigint");
    checkArguments(value === null || value instanceof Uint8Array);
    if (this.versionOf(key) !== Number(version)) return false;
    if (value === null) this.delete(key);
    else this.set(key, value);
    return true;
  }

  versionOf(key: string): number {
    return this.items.get(key)?.[1] ?? 0;
  }
}

function checkArguments(areValid: boolean): void {
  if (!areValid)
    throw new TypeError("a dictionary's keys are strings, and its versions whole numbers");
}

export const DICTIONARY_COMMANDS = {
  set: "set",
  delete: "delete",
  compareAndSet: "compare_and_set",
};

/** A key's value, and the index of the entry that set it. An absent key has version 0. */
export interface Versioned<Value> {
  readonly value: Value | undefined;
  readonly version: number;
}

export interface DictionaryOptions extends WaitOptions {
  /** The classes whose instances values may hold. */
  types?: Types;
}

/** A replicated map from strings to values. Reads are linearizable unless told otherwise, and give copies. */
export class Dictionary<Value = unknown> {
  readonly #replica: Replica<DictionaryState, keyof typeof DICTIONARY_COMMANDS>;
  readonly #encoder: Encoder;
  readonly #decoder: Decoder;

  /** @internal */
  static async start<Value>(
    endpoint: Endpoint,
    options: DictionaryOptions,
  ): Promise<Dictionary<Value>> {
    const { types, ...wait } = options;
    const registry = new TypeRegistry(types);
    const settings = { ...wait, name: "raftsidecar.Dictionary", commands: DICTIONARY_COMMANDS };
    return new Dictionary(await Replica.start(endpoint, new DictionaryState(), settings), registry);
  }

  private constructor(
    replica: Replica<DictionaryState, keyof typeof DICTIONARY_COMMANDS>,
    types: TypeRegistry,
  ) {
    this.#replica = replica;
    this.#encoder = new Encoder(types);
    this.#decoder = new Decoder(types, "throw");
  }

  async get(key: string, options?: ReadOptions): Promise<Value | undefined> {
    return (await this.getVersioned(key, options)).value;
  }

  getVersioned(key: string, options?: ReadOptions): Promise<Versioned<Value>> {
    return this.#replica.read((state) => this.#lookUp(state, key), options);
  }

  keys(options?: ReadOptions): Promise<string[]> {
    return this.#replica.read((state) => [...state.items.keys()], options);
  }

  /** Every key and value, as of one moment. */
  toMap(options?: ReadOptions): Promise<Map<string, Value>> {
    const decodeAll = ({ items }: DictionaryState) =>
      new Map([...items].map(([key, [value]]) => [key, this.#decoder.decode(value) as Value]));
    return this.#replica.read(decodeAll, options);
  }

  /** Stores a value, and gives its version. */
  async set(key: string, value: Value, options: WriteOptions = {}): Promise<number> {
    return this.#replica.using(options).call("set", key, this.#encoder.encode(value, "value"));
  }

  /** Removes a key, and says whether it was there. */
  async delete(key: string, options: WriteOptions = {}): Promise<boolean> {
    return this.#replica.using(options).call("delete", key);
  }

  /** Stores a value only if the key has this version (0: is absent), and says whether it had. */
  async compareAndSet(
    key: string,
    version: number,
    value: Value,
    options: WriteOptions = {},
  ): Promise<boolean> {
    const encoded = this.#encoder.encode(value, "value");
    return this.#replica.using(options).call("compareAndSet", key, version, encoded);
  }

  /** Removes a key only if it has this version, and says whether it had. */
  async compareAndDelete(
    key: string,
    version: number,
    options: WriteOptions = {},
  ): Promise<boolean> {
    return this.#replica.using(options).call("compareAndSet", key, version, null);
  }

  /** Waits until the key has changed from this version. It has no timeout unless one is given. */
  waitForChange(key: string, version: number, options?: WaitOptions): Promise<Versioned<Value>> {
    // The version may come from a node that is ahead, and an older value here is no change.
    const hasChanged = (state: DictionaryState): boolean =>
      this.#replica.index >= version && state.versionOf(key) !== version;
    return this.#replica.waitFor((state) => hasChanged(state) && this.#lookUp(state, key), options);
  }

  close(): void {
    this.#replica.close();
  }

  #lookUp(state: DictionaryState, key: string): Versioned<Value> {
    const item = state.items.get(key);
    return { value: item && (this.#decoder.decode(item[0]) as Value), version: item?.[1] ?? 0 };
  }
}
