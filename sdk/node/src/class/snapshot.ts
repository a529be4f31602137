import { messageOf, NotAppliedError, RaftSidecarError } from "../errors.js";
import { Kind, Reader } from "../msgpack/reader.js";
import { Writer } from "../msgpack/writer.js";
import type { Decoder } from "../values/decode.js";
import { type Encoder, findHiddenField, hiddenFieldProblem } from "../values/encode.js";
import { checkVisible, defineField, isPlainObject } from "../values/model.js";
import type { KeptResult } from "./results.js";

const FORMAT = "raftsidecar.class";
const VERSION = 1;

type MapKind = "a Map" | "an object" | undefined;

function mapKindOf(value: unknown): MapKind {
  if (value instanceof Map) return "a Map";
  return isPlainObject(value) ? "an object" : undefined;
}

/** Saves an instance's fields in the envelope of docs/class-format.md, and restores them in place. */
export class Snapshots {
  readonly #instance: Record<string, unknown>;
  readonly #className: string;
  readonly #encoder: Encoder;
  readonly #decoder: Decoder;
  /** The fields that the instance began with, and the kind of map that each was, if any. */
  readonly #declared: Map<string, MapKind>;
  readonly #defaults: Buffer;

  /** Refuses an instance that a snapshot could not bring back exactly. */
  constructor(instance: object, encoder: Encoder, decoder: Decoder) {
    checkVisible(Object.getPrototypeOf(instance));
    this.#instance = instance as Record<string, unknown>;
    this.#className = instance.constructor?.name || "state";
    this.#encoder = encoder;
    this.#decoder = decoder;
    this.#declared = new Map(
      Object.entries(instance).map(([name, value]) => [name, mapKindOf(value)]),
    );
    this.#defaults = this.save([]);
  }

  save(results: KeptResult[]): Buffer {
    this.#checkFields();
    const writer = new Writer();
    writer.mapHeader(4);
    writer.string("format");
    writer.string(FORMAT);
    writer.string("version");
    writer.integer(VERSION);
    writer.string("state");
    this.#encoder.writeState(writer, { ...this.#instance }, this.#className);
    writer.string("results");
    this.#encoder.write(writer, results);
    return writer.take();
  }

  /** Replaces every field, or none if it throws, and returns the kept results. */
  restore(bytes: Buffer, index: number): KeptResult[] {
    let fields: Map<string, unknown>;
    let results: KeptResult[];
    try {
      const snapshot = this.#read(bytes);
      fields = new Map([...this.#read(this.#defaults).fields, ...snapshot.fields]);
      results = snapshot.results;
    } catch (cause) {
      const code = cause instanceof RaftSidecarError ? cause.code : "bad_snapshot";
      const message = `cannot restore ${this.#className} from the snapshot at index ${index}`;
      throw new RaftSidecarError(code, `${message}: ${messageOf(cause)}`, { cause, index });
    }
    for (const name of Object.keys(this.#instance))
      if (!fields.has(name)) delete this.#instance[name];
    for (const [name, value] of fields) defineField(this.#instance, name, value);
    return results;
  }

  /** Refuses what `restore` would undo by bringing back a field's default or its first kind. */
  #checkFields(): void {
    const refuse = (problem: string): never => {
      throw new NotAppliedError("unsupported_value", `${this.#className}${problem}`);
    };
    const hidden = findHiddenField(this.#instance);
    if (hidden !== undefined) refuse(` ${hiddenFieldProblem(hidden)}`);
    for (const [name, began] of this.#declared) {
      if (!Object.hasOwn(this.#instance, name)) refuse(`.${name} was deleted; set it to null`);
      const now = mapKindOf(this.#instance[name]);
      if (began && now && now !== began) refuse(`.${name} began as ${began} and is now ${now}`);
    }
  }

  #read(bytes: Buffer): { fields: Map<string, unknown>; results: KeptResult[] } {
    const reader = new Reader(bytes);
    const starts = new Map<string, number>();
    const hasEnvelope = bytes.length > 0 && reader.kind() === Kind.Map;
    for (let left = hasEnvelope ? reader.mapHeader() : 0; left > 0; left--) {
      starts.set(reader.string(), reader.position);
      reader.skip();
    }
    const at = (key: string): Reader => {
      const start = starts.get(key);
      if (start === undefined) throw new Error(`it has no "${key}", so no class replica wrote it`);
      return new Reader(bytes, start);
    };
    if (this.#decoder.read(at("format")) !== FORMAT) throw new Error("no class replica wrote it");
    const version = this.#decoder.read(at("version"));
    if (version !== VERSION) throw new Error(`it has version ${version}; upgrade this SDK`);
    const results = this.#decoder.readArray(at("results"), 1);
    if (!results.every(isKeptResult)) throw new Error("its results are malformed");
    const state = at("state");
    const fields = new Map<string, unknown>();
    for (let left = state.mapHeader(); left > 0; left--) {
      const name = state.string();
      fields.set(name, this.#readField(state, name));
    }
    return { fields, results };
  }

  #readField(reader: Reader, name: string): unknown {
    const kind = this.#declared.get(name);
    if (kind === "a Map" && reader.kind() === Kind.Map) return this.#decoder.readMap(reader, 2);
    const value = this.#decoder.read(reader, 2);
    if (kind !== "an object" || !(value instanceof Map)) return value;
    if ([...value.keys()].every((key) => typeof key === "string")) return Object.fromEntries(value);
    throw new Error(`${name} has keys that are not strings; declare it as a Map`);
  }
}

function isKeptResult(result: unknown): result is KeptResult {
  return Array.isArray(result) && typeof result[0] === "number" && result[3] instanceof Uint8Array;
}
