import { isUtf8 } from "node:buffer";

/** Bytes that are not the msgpack that was expected, or that no JavaScript value stands for. */
export class DecodeError extends Error {}

/** What a msgpack value is, whatever its width. */
export const enum Kind {
  Nil,
  Boolean,
  Integer,
  Float,
  String,
  Binary,
  Array,
  Map,
  Extension,
  Invalid,
}

const KINDS = new Uint8Array(256)
  .fill(Kind.Integer)
  .fill(Kind.Map, 0x80, 0x90)
  .fill(Kind.Array, 0x90, 0xa0)
  .fill(Kind.String, 0xa0, 0xc0)
  .fill(Kind.Nil, 0xc0, 0xc1)
  .fill(Kind.Invalid, 0xc1, 0xc2)
  .fill(Kind.Boolean, 0xc2, 0xc4)
  .fill(Kind.Binary, 0xc4, 0xc7)
  .fill(Kind.Extension, 0xc7, 0xca)
  .fill(Kind.Float, 0xca, 0xcc)
  .fill(Kind.Extension, 0xd4, 0xd9)
  .fill(Kind.String, 0xd9, 0xdc)
  .fill(Kind.Array, 0xdc, 0xde)
  .fill(Kind.Map, 0xde, 0xe0);

const SHORT_STRING = 16;
const scratchByLength = Array.from({ length: SHORT_STRING + 1 }, (_, length) =>
  new Array<number>(length).fill(0),
);

/** A cursor that reads msgpack in place, between `position` and `end`. */
export class Reader {
  constructor(
    public bytes: Buffer,
    public position = 0,
    public end = bytes.length,
  ) {}

  reset(bytes: Buffer, position: number, end: number): this {
    this.bytes = bytes;
    this.position = position;
    this.end = end;
    return this;
  }

  /** The kind of the next value, which stays unread. */
  kind(): Kind {
    if (this.position >= this.end) throw new DecodeError("the data ends early");
    return KINDS[this.bytes[this.position]];
  }

  /** Reads a nil if one is next. */
  nil(): boolean {
    if (this.kind() !== Kind.Nil) return false;
    this.position++;
    return true;
  }

  /** Reads exactly these bytes if they are next. */
  literal(expected: Uint8Array): boolean {
    const { bytes, position } = this;
    if (expected.length > this.end - position) return false;
    for (let i = 0; i < expected.length; i++) if (bytes[position + i] !== expected[i]) return false;
    this.position += expected.length;
    return true;
  }

  boolean(): boolean {
    return this.#tag(Kind.Boolean) === 0xc3;
  }

  /** Reads an integer: a number if it is safe as one, else a bigint. */
  wideInteger(): number | bigint {
    const tag = this.#tag(Kind.Integer);
    if (tag < 0x80) return tag;
    if (tag >= 0xe0) return tag - 0x100;
    const width = 1 << (tag & 3);
    const signed = tag >= 0xd0;
    if (width < 8) {
      const value = this.#unsigned(width);
      const spare = 32 - 8 * width;
      return signed ? (value << spare) >> spare : value;
    }
    const high = this.#unsigned(4);
    const value = (signed ? high | 0 : high) * 2 ** 32 + this.#unsigned(4);
    if (Number.isSafeInteger(value)) return value;
    const at = this.position - 8;
    return signed ? this.bytes.readBigInt64BE(at) : this.bytes.readBigUInt64BE(at);
  }

  integer(): number {
    const value = this.wideInteger();
    if (typeof value !== "number") throw new DecodeError(`the integer ${value} is too large`);
    return value;
  }

  float(): number {
    return this.#tag(Kind.Float) === 0xca
      ? this.bytes.readFloatBE(this.advance(4))
      : this.bytes.readDoubleBE(this.advance(8));
  }

  string(): string {
    const size = this.#stringSize();
    const start = this.advance(size);
    const bytes = this.bytes;
    if (size <= SHORT_STRING) {
      // For a short string, a loop costs less than a call into the runtime.
      const codes = scratchByLength[size];
      let seen = 0;
      for (let i = 0; i < size; i++) {
        codes[i] = bytes[start + i];
        seen |= codes[i];
      }
      if (seen < 0x80) return String.fromCharCode.apply(null, codes);
    }
    const text = bytes.toString(undefined, start, start + size);
    if (text.includes("\ufffd") && !isUtf8(bytes.subarray(start, start + size))) {
      throw new DecodeError("a string is not UTF-8");
    }
    return text;
  }

  /** Reads the header of a `bin`, and returns its size. */
  binaryHeader(): number {
    return this.#unsigned(1 << (this.#tag(Kind.Binary) - 0xc4));
  }

  /** Reads a `bin` into memory of its own. */
  binary(): Uint8Array {
    return new Uint8Array(this.view(this.binaryHeader()));
  }

  arrayHeader(): number {
    return this.#count(this.#tag(Kind.Array));
  }

  mapHeader(): number {
    return this.#count(this.#tag(Kind.Map));
  }

  /** Reads the header of an extension, and returns its type and the size of its data. */
  extensionHeader(): [type: number, size: number] {
    const tag = this.#tag(Kind.Extension);
    const size = tag >= 0xd4 ? 1 << (tag - 0xd4) : this.#unsigned(1 << (tag - 0xc7));
    return [this.bytes.readInt8(this.advance(1)), size];
  }

  /** Reads `size` bytes with no copy. They last only as long as the buffer's contents. */
  view(size: number): Buffer {
    return this.bytes.subarray(this.advance(size), this.position);
  }

  /** Moves on by `size` bytes, and returns where they start. */
  advance(size: number): number {
    const start = this.position;
    if (size > this.end - start) throw new DecodeError("the data ends early");
    this.position = start + size;
    return start;
  }

  /** Passes over whole values, with no recursion. */
  skip(count = 1): void {
    for (let left = count; left > 0; left--) {
      switch (this.kind()) {
        case Kind.Nil:
        case Kind.Boolean:
          this.position++;
          break;
        case Kind.Integer:
          this.wideInteger();
          break;
        case Kind.Float:
          this.float();
          break;
        case Kind.String:
          this.advance(this.#stringSize());
          break;
        case Kind.Binary:
          this.advance(this.binaryHeader());
          break;
        case Kind.Array:
          left += this.arrayHeader();
          break;
        case Kind.Map:
          left += 2 * this.mapHeader();
          break;
        default:
          this.advance(this.extensionHeader()[1]);
      }
    }
  }

  #tag(expected: Kind): number {
    if (this.kind() !== expected) {
      throw new DecodeError(`byte 0x${this.bytes[this.position].toString(16)} is out of place`);
    }
    return this.bytes[this.position++];
  }

  #stringSize(): number {
    const tag = this.#tag(Kind.String);
    return tag < 0xc0 ? tag & 0x1f : this.#unsigned(1 << (tag - 0xd9));
  }

  #count(tag: number): number {
    const count = tag < 0xa0 ? tag & 0x0f : this.#unsigned(tag & 1 ? 4 : 2);
    // Every element takes a byte, so a false count cannot make a caller allocate.
    if (count > this.end - this.position) throw new DecodeError("the data ends early");
    return count;
  }

  #unsigned(width: number): number {
    const at = this.advance(width);
    const bytes = this.bytes;
    if (width === 1) return bytes[at];
    if (width === 2) return (bytes[at] << 8) | bytes[at + 1];
    return ((bytes[at] << 24) | (bytes[at + 1] << 16) | (bytes[at + 2] << 8) | bytes[at + 3]) >>> 0;
  }
}
