const SLAB_BYTES = 64 * 1024;
const TWO_TO_32 = 2 ** 32;

/**
 * Writes msgpack into a slab that successive messages share. Bytes handed out by `take` are
 * never written again, so they can go to a socket or be kept for a resend with no copy.
 */
export class Writer {
  #bytes = Buffer.allocUnsafeSlow(0);
  #start = 0;
  #end = 0;

  /** The bytes written since the last `take`. Marks are in these terms, so they survive growth. */
  get length(): number {
    return this.#end - this.#start;
  }

  truncate(length: number): void {
    this.#end = this.#start + length;
  }

  /** Hands out the first `length` bytes. */
  take(length = this.length): Buffer {
    const taken = this.#bytes.subarray(this.#start, this.#start + length);
    this.#start += length;
    // One huge message must not pin its slab for the life of the writer.
    if (this.#bytes.length > 16 * SLAB_BYTES && this.length === 0) this.#move(0);
    return taken;
  }

  nil(): void {
    this.#byte(0xc0);
  }

  boolean(value: boolean): void {
    this.#byte(value ? 0xc3 : 0xc2);
  }

  /** Writes a safe integer in its shortest form. */
  integer(value: number): void {
    if (value >= -32 && value < 128) this.#byte(value & 0xff);
    else if (value >= TWO_TO_32 || value < -0x80000000) {
      this.#header(value < 0 ? 0xd3 : 0xcf, 4, Math.floor(value / TWO_TO_32));
      this.uint32(value >>> 0);
    } else if (value >= 0x10000) this.#header(0xce, 4, value);
    else if (value >= 0x100) this.#header(0xcd, 2, value);
    else if (value >= 0) this.#header(0xcc, 1, value);
    else if (value >= -0x80) this.#header(0xd0, 1, value);
    else if (value >= -0x8000) this.#header(0xd1, 2, value);
    else this.#header(0xd2, 4, value);
  }

  /** Writes an integer from -2^63 to 2^64-1 in eight bytes. */
  integer64(value: bigint): void {
    this.#byte(value < 0n ? 0xd3 : 0xcf);
    this.uint64(BigInt.asUintN(64, value));
  }

  float(value: number): void {
    this.#byte(0xcb);
    this.#reserve(8);
    this.#end = this.#bytes.writeDoubleBE(value, this.#end);
  }

  /** Writes a string, which the caller has checked for lone surrogates. */
  string(value: string): void {
    if (value.length < 32 && this.#shortAscii(value)) return;
    if (value.length >= 32 && value.length < 0x100 && this.#string8(value)) return;
    const size = Buffer.byteLength(value);
    if (size < 32) this.#byte(0xa0 | size);
    else this.#sized(0xd9, size);
    this.#reserve(size);
    this.#end += this.#bytes.write(value, this.#end, size);
  }

  binary(value: Uint8Array): void {
    this.#sized(0xc4, value.length);
    this.raw(value);
  }

  arrayHeader(count: number): void {
    this.#container(0x90, 0xdc, count);
  }

  mapHeader(count: number): void {
    this.#container(0x80, 0xde, count);
  }

  extensionHeader(type: number, size: number): void {
    const fixed = [1, 2, 4, 8, 16].indexOf(size);
    if (fixed >= 0) this.#byte(0xd4 + fixed);
    else this.#sized(0xc7, size);
    this.#byte(type & 0xff);
  }

  /** Makes all that was written since the length was `mark` the data of an extension. */
  wrapInExtension(type: number, mark: number): void {
    const size = this.length - mark;
    this.extensionHeader(type, size);
    const data = this.#start + mark;
    const header = Buffer.from(this.#bytes.subarray(data + size, this.#end));
    this.#bytes.copyWithin(data + header.length, data, data + size);
    this.#bytes.set(header, data);
  }

  /** Starts a `bin` whose size is not yet known, and returns the mark for `endBinary`. */
  beginBinary(): number {
    this.#header(0xc4, 1, 0);
    return this.length;
  }

  /** Ends a `bin` and returns its size. */
  endBinary(mark: number): number {
    const size = this.length - mark;
    if (size < 0x100) {
      this.#bytes[this.#start + mark - 1] = size;
      return size;
    }
    const widening = size < 0x10000 ? 1 : 3;
    this.#reserve(widening);
    const body = this.#start + mark;
    this.#bytes.copyWithin(body + widening, body, this.#end);
    this.#bytes[body - 2] = widening === 1 ? 0xc5 : 0xc6;
    this.#bytes.writeUIntBE(size, body - 1, widening + 1);
    this.#end += widening;
    return size;
  }

  /** Starts a frame, and returns the mark for `endFrame`. */
  beginFrame(): number {
    this.uint32(0);
    return this.length;
  }

  endFrame(mark: number): void {
    this.#bytes.writeUInt32BE(this.length - mark, this.#start + mark - 4);
  }

  raw(bytes: Uint8Array): void {
    this.#reserve(bytes.length);
    this.#bytes.set(bytes, this.#end);
    this.#end += bytes.length;
  }

  uint32(value: number): void {
    this.#reserve(4);
    this.#end = this.#bytes.writeUInt32BE(value, this.#end);
  }

  uint64(value: bigint): void {
    this.#reserve(8);
    this.#end = this.#bytes.writeBigUInt64BE(value, this.#end);
  }

  // For a short string, a loop costs less than a call into the runtime.
  #shortAscii(value: string): boolean {
    this.#reserve(value.length + 1);
    const bytes = this.#bytes;
    let at = this.#end;
    bytes[at++] = 0xa0 | value.length;
    for (let i = 0; i < value.length; i++) {
      const code = value.charCodeAt(i);
      if (code > 0x7f) return false;
      bytes[at++] = code;
    }
    this.#end = at;
    return true;
  }

  // Writing in the hope that it fits a one-byte length spares a pass to measure it.
  #string8(value: string): boolean {
    this.#reserve(2 + 3 * value.length);
    const size = this.#bytes.write(value, this.#end + 2);
    if (size >= 0x100) return false;
    this.#bytes[this.#end] = 0xd9;
    this.#bytes[this.#end + 1] = size;
    this.#end += 2 + size;
    return true;
  }

  #container(fixedTag: number, tag16: number, count: number): void {
    if (count < 16) this.#byte(fixedTag | count);
    else if (count < 0x10000) this.#header(tag16, 2, count);
    else this.#header(tag16 + 1, 4, count);
  }

  #sized(tag8: number, size: number): void {
    if (size < 0x100) this.#header(tag8, 1, size);
    else if (size < 0x10000) this.#header(tag8 + 1, 2, size);
    else this.#header(tag8 + 2, 4, size);
  }

  #header(tag: number, width: number, value: number): void {
    this.#reserve(5);
    const bytes = this.#bytes;
    let at = this.#end;
    bytes[at++] = tag;
    for (let shift = (width - 1) * 8; shift >= 0; shift -= 8) bytes[at++] = value >> shift;
    this.#end = at;
  }

  #byte(value: number): void {
    this.#reserve(1);
    this.#bytes[this.#end++] = value;
  }

  #reserve(size: number): void {
    if (this.#end + size > this.#bytes.length) {
      this.#move(Math.max(SLAB_BYTES, 2 * this.length + size + 64));
    }
  }

  #move(capacity: number): void {
    const next = Buffer.allocUnsafeSlow(capacity);
    this.#end = this.#bytes.copy(next, 0, this.#start, this.#end);
    this.#start = 0;
    this.#bytes = next;
  }
}
