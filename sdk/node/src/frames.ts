import { DecodeError, Reader } from "./msgpack/reader.js";
import type { Writer } from "./msgpack/writer.js";
import { MAX_EVENT_BYTES, type RawEntry, type Request, type WireError } from "./protocol.js";
import { PLAIN_DECODER } from "./values/decode.js";
import { PLAIN_ENCODER } from "./values/encode.js";

const READ_BUFFER_BYTES = 512 * 1024;
const MIN_READ_BYTES = 64 * 1024;
const ENTRY_FIELDS = 8;

/** A reply or an event, with no nil field, and without the `entries` that were handed over singly. */
export interface Message {
  op?: string;
  id?: number;
  error?: WireError;
  index?: number;
  [field: string]: unknown;
}

export interface FrameHandler {
  entry(entry: RawEntry): void;
  message(message: Message, size: number): void;
}

/** An array whose elements are msgpack already. */
export class EncodedArray {
  constructor(
    readonly count: number,
    readonly elements: Uint8Array,
  ) {}
}

export function writeRequest(writer: Writer, id: number | undefined, request: Request): void {
  let count = id === undefined ? 0 : 1;
  for (const name in request) if (request[name] !== undefined) count++;
  const mark = writer.beginFrame();
  writer.mapHeader(count);
  for (const name in request) {
    const value = request[name];
    if (value === undefined) continue;
    writer.string(name);
    if (value instanceof EncodedArray) {
      writer.arrayHeader(value.count);
      writer.raw(value.elements);
    } else PLAIN_ENCODER.write(writer, value);
    if (name === "op" && id !== undefined) {
      writer.string("id");
      writer.integer(id);
    }
  }
  writer.endFrame(mark);
}

/** Cuts the daemon's bytes into messages, in one buffer that the socket reads straight into. */
export class FrameParser {
  readonly #handler: FrameHandler;
  #buffer = Buffer.allocUnsafeSlow(READ_BUFFER_BYTES);
  #filled = 0;
  readonly #reader = new Reader(this.#buffer);
  readonly #entry: RawEntry = {
    index: 0,
    term: 0,
    time: 0,
    session: undefined,
    seq: undefined,
    eventTime: undefined,
    key: undefined,
    bytes: this.#buffer,
    start: 0,
    end: 0,
  };

  constructor(handler: FrameHandler) {
    this.#handler = handler;
  }

  /** Where the next bytes go. */
  space(): Buffer {
    return this.#filled === 0 ? this.#buffer : this.#buffer.subarray(this.#filled);
  }

  /** Takes `size` more bytes from `space`, and hands over each message that is now whole. */
  filled(size: number): void {
    const buffer = this.#buffer;
    const filled = this.#filled + size;
    let start = 0;
    let frameBytes = 0;
    while (filled - start >= 4) {
      frameBytes = 4 + buffer.readUInt32BE(start);
      if (frameBytes - 4 > MAX_EVENT_BYTES) throw new DecodeError(`a frame of ${frameBytes} bytes`);
      if (filled - start < frameBytes) break;
      this.#parse(start + 4, start + frameBytes);
      start += frameBytes;
      frameBytes = 0;
    }
    const needed = Math.max(frameBytes + MIN_READ_BYTES, READ_BUFFER_BYTES);
    if (needed > buffer.length || buffer.length > 8 * needed) {
      this.#buffer = Buffer.allocUnsafeSlow(needed);
      this.#entry.bytes = this.#buffer;
    }
    if (start < filled && (start > 0 || buffer !== this.#buffer)) {
      buffer.copy(this.#buffer, 0, start, filled);
    }
    this.#filled = filled - start;
  }

  #parse(start: number, end: number): void {
    const reader = this.#reader.reset(this.#buffer, start, end);
    const message: Message = {};
    let entriesBeforeOp = 0;
    for (let left = reader.mapHeader(); left > 0; left--) {
      const name = reader.string();
      if (reader.nil()) continue;
      if (name !== "entries") message[name] = PLAIN_DECODER.read(reader);
      else if (message.op === "entries") this.#parseEntries();
      else {
        entriesBeforeOp = reader.position;
        reader.skip();
      }
    }
    if (reader.position < end) throw new DecodeError("bytes follow a frame's map");
    if (entriesBeforeOp > 0 && message.op === "entries") {
      reader.position = entriesBeforeOp;
      this.#parseEntries();
    }
    this.#handler.message(message, end - start);
  }

  #parseEntries(): void {
    const reader = this.#reader;
    const entry = this.#entry;
    for (let left = reader.arrayHeader(); left > 0; left--) {
      const fields = reader.arrayHeader();
      if (fields < ENTRY_FIELDS) throw new DecodeError(`an entry of ${fields} fields`);
      entry.index = reader.integer();
      entry.term = reader.integer();
      entry.time = reader.integer();
      entry.session = reader.nil() ? undefined : reader.integer();
      entry.seq = reader.nil() ? undefined : reader.integer();
      entry.start = reader.advance(reader.binaryHeader());
      entry.end = reader.position;
      entry.eventTime = reader.nil() ? undefined : reader.integer();
      entry.key = reader.nil() ? undefined : reader.string();
      if (fields > ENTRY_FIELDS) reader.skip(fields - ENTRY_FIELDS);
      this.#handler.entry(entry);
    }
  }
}
