import { RaftSidecarError } from "../errors.js";
import { DecodeError, Kind, Reader } from "../msgpack/reader.js";
import {
  defineField,
  EqualKeys,
  Ext,
  ExtCode,
  FIRST_DATE_MS,
  finerTimes,
  isPlainObject,
  LAST_DATE_MS,
  MAX_DEPTH,
  MAX_EXT_DEPTH,
  TypeRegistry,
  tuples,
} from "./model.js";

/** Reads values into memory of their own. Bytes that no value stands for throw `DecodeError`. */
export class Decoder {
  readonly #types: TypeRegistry;
  readonly #unknownRecords: "throw" | "ext";
  #extDepth = 0;

  constructor(types: TypeRegistry, unknownRecords: "throw" | "ext") {
    this.#types = types;
    this.#unknownRecords = unknownRecords;
  }

  decode(bytes: Uint8Array): unknown {
    return this.read(readerOf(bytes));
  }

  read(reader: Reader, depth = 0): unknown {
    switch (reader.kind()) {
      case Kind.String:
        return reader.string();
      case Kind.Integer:
        return reader.wideInteger();
      case Kind.Array:
        return this.readArray(reader, depth);
      case Kind.Map:
        return this.#objectOrMap(reader, depth);
      case Kind.Float:
        return reader.float();
      case Kind.Boolean:
        return reader.boolean();
      case Kind.Binary:
        return reader.binary();
      default:
        return reader.nil() ? null : this.#extension(reader, depth);
    }
  }

  readArray(reader: Reader, depth: number): unknown[] {
    checkDepth(depth);
    const items = new Array(reader.arrayHeader());
    for (let i = 0; i < items.length; i++) items[i] = this.read(reader, depth + 1);
    return items;
  }

  /** Reads a msgpack map as a `Map`, whatever its keys. */
  readMap(reader: Reader, depth: number): Map<unknown, unknown> {
    checkDepth(depth);
    return this.#fillMap(new Map(), reader, reader.mapHeader(), depth);
  }

  #fillMap(map: Map<unknown, unknown>, reader: Reader, count: number, depth: number) {
    const keys = new EqualKeys(map);
    for (let left = count; left > 0; left--) {
      map.set(checkKey(keys.first(this.read(reader, depth + 1))), this.read(reader, depth + 1));
    }
    return map;
  }

  #objectOrMap(reader: Reader, depth: number): object {
    checkDepth(depth);
    const object: Record<string, unknown> = {};
    // An object moves keys such as "9" to the front, so their order is noted in case it becomes a Map.
    let order: string[] | undefined;
    for (let left = reader.mapHeader(); left > 0; left--) {
      if (reader.kind() !== Kind.String) {
        const earlier = (order ?? Object.keys(object)).map((key) => [key, object[key]] as const);
        return this.#fillMap(new Map(earlier), reader, left, depth);
      }
      const key = reader.string();
      if (key.charCodeAt(0) <= 0x39) order ??= Object.keys(object);
      order?.push(key);
      const value = this.read(reader, depth + 1);
      if (key === "__proto__") defineField(object, key, value);
      else object[key] = value;
    }
    return object;
  }

  #extension(reader: Reader, depth: number): unknown {
    const [code, size] = reader.extensionHeader();
    const data = reader.view(size);
    if (code === ExtCode.Timestamp) return readTimestamp(data);
    if (this.#extDepth < MAX_EXT_DEPTH) {
      const payload = new Reader(data);
      this.#extDepth++;
      try {
        const value = this.#payload(code, payload, depth);
        if (value !== undefined && payload.position === size) return value;
      } catch (error) {
        if (!(error instanceof DecodeError)) throw error;
      } finally {
        this.#extDepth--;
      }
    }
    return new Ext(code, new Uint8Array(data));
  }

  /** Returns `undefined` for a payload that stays opaque. */
  #payload(code: number, reader: Reader, depth: number): unknown {
    switch (code) {
      case ExtCode.BigInt: {
        const text = reader.view(reader.end).toString("latin1");
        if (!/^-?[0-9a-f]+$/.test(text)) return undefined;
        return text[0] === "-" ? -BigInt(`0x${text.slice(1)}`) : BigInt(`0x${text}`);
      }
      case ExtCode.Tuple: {
        const items = this.readArray(reader, depth);
        tuples.add(items);
        return items;
      }
      case ExtCode.Set: {
        const set = new Set();
        const members = new EqualKeys(set);
        for (const member of this.readArray(reader, depth))
          set.add(checkKey(members.first(member)));
        return set;
      }
      case ExtCode.Map:
        return this.readMap(reader, depth);
      case ExtCode.Record:
        return this.#record(reader, depth);
      default:
        return undefined;
    }
  }

  #record(reader: Reader, depth: number): object | undefined {
    if (reader.arrayHeader() !== 2) return undefined;
    const name = reader.string();
    const fields = this.#objectOrMap(reader, depth + 1);
    if (!isPlainObject(fields) || reader.position !== reader.end) return undefined;
    const prototype = this.#types.classes.get(name)?.prototype;
    if (this.#types.recordNames.has(prototype)) {
      const record = Object.create(prototype);
      for (const field of Object.keys(fields)) defineField(record, field, fields[field]);
      return record;
    }
    if (this.#unknownRecords === "ext") return undefined;
    const message = `the class ${JSON.stringify(name.slice(0, 80))} is not listed in \`types\``;
    throw new RaftSidecarError("unknown_type", message);
  }
}

/** For values that hold no instance of a user's class. */
export const PLAIN_DECODER = new Decoder(new TypeRegistry(), "ext");

export function readerOf(bytes: Uint8Array): Reader {
  return new Reader(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length));
}

function checkDepth(depth: number): void {
  if (depth >= MAX_DEPTH) throw new DecodeError(`a value is more than ${MAX_DEPTH} levels deep`);
}

function checkKey(key: unknown): unknown {
  if (key === undefined) throw new DecodeError("an array or a map is used as a key");
  return key;
}

function readTimestamp(data: Buffer): Date {
  let seconds = Number.NaN;
  let nanoseconds = 0;
  if (data.length === 4) seconds = data.readUInt32BE(0);
  else if (data.length === 8) {
    nanoseconds = data.readUInt32BE(0) >>> 2;
    seconds = (data[3] & 3) * 2 ** 32 + data.readUInt32BE(4);
  } else if (data.length === 12) {
    nanoseconds = data.readUInt32BE(0);
    seconds = Number(data.readBigInt64BE(4));
  }
  const milliseconds = seconds * 1000 + Math.floor(nanoseconds / 1e6);
  if (nanoseconds >= 1e9 || !(milliseconds >= FIRST_DATE_MS && milliseconds <= LAST_DATE_MS)) {
    throw new DecodeError("a timestamp is malformed, or outside the years 1 to 9999");
  }
  const date = new Date(milliseconds);
  const microseconds = Math.floor(nanoseconds / 1000) % 1000;
  if (microseconds > 0) finerTimes.set(date, { milliseconds, microseconds });
  return date;
}
