import assert from "node:assert/strict";
import { test } from "node:test";
import { decode, encode } from "@msgpack/msgpack";
import { FrameParser, writeRequest } from "../lib/frames.js";
import { DecodeError } from "../lib/msgpack/reader.js";
import { Writer } from "../lib/msgpack/writer.js";
import { hex, seededRandom, vectors } from "./support/common.mjs";

const VECTORS = vectors("protocol.json");
const withBytes = (message) =>
  JSON.parse(JSON.stringify(message), (_, value) =>
    value?.$bin === undefined ? value : hex(value.$bin),
  );

/** Feeds bytes to a parser in pieces of the given sizes, and gives the messages in the vectors' form. */
function parse(bytes, pieceSize = () => Infinity) {
  const messages = [];
  let entries = [];
  const parser = new FrameParser({
    entry({ index, term, time, session, seq, bytes, start, end, eventTime, key }) {
      const command = new Uint8Array(bytes.subarray(start, end));
      entries.push(
        [index, term, time, session, seq, command, eventTime, key].map((field) => field ?? null),
      );
    },
    message(message) {
      messages.push(message.op === "entries" ? { ...message, entries } : message);
      if (message.op !== "entries") assert.deepEqual(entries, []);
      entries = [];
    },
  });
  for (let at = 0; at < bytes.length; ) {
    const space = parser.space();
    const piece = bytes.subarray(at, at + Math.min(pieceSize(), space.length));
    assert.ok(piece.length > 0);
    space.set(piece);
    parser.filled(piece.length);
    at += piece.length;
  }
  return messages;
}

test("the vectors' replies and events are read, whole or a byte at a time", () => {
  for (const vector of [...VECTORS.replies, ...VECTORS.events]) {
    for (const pieceSize of [Infinity, 1]) {
      const [message] = parse(hex(vector.hex), () => pieceSize);
      if (vector.ignored) assert.equal(message.op, vector.message.op);
      else
        for (const [key, value] of Object.entries(withBytes(vector.means ?? vector.message))) {
          assert.deepEqual(message[key], value, `${vector.name}: ${key}`);
        }
      assert.notEqual(message.error, null);
    }
  }
});

test("the vectors' requests are written", () => {
  for (const vector of VECTORS.requests) {
    const { id, ...request } = withBytes(vector.message);
    const writer = new Writer();
    writeRequest(writer, id, { ...request, absent: undefined });
    const frame = writer.take();
    assert.equal(frame.readUInt32BE(), frame.length - 4);
    assert.deepEqual(
      decode(new Uint8Array(frame.subarray(4))),
      decode(hex(vector.hex).subarray(4)),
      vector.name,
    );
  }
});

test("the vectors' unreadable frames are refused", () => {
  for (const vector of VECTORS.unreadable_from_daemon) {
    assert.throws(() => parse(hex(vector.hex)), DecodeError, vector.name);
  }
});

test("frames larger and smaller than the read buffer survive any split", () => {
  for (let seed = 1; seed <= 3; seed++) {
    const random = seededRandom(seed);
    const messages = [10, 524_270, 5_000_000, 0, 300_000, 300_000, 7, 600_000, 1].map(
      (size, id) => ({
        id,
        data: new Uint8Array(size + random(20)).fill(id),
      }),
    );
    const frames = messages.flatMap((message) => {
      const body = encode(message);
      return [hex(body.length.toString(16).padStart(8, "0")), body];
    });
    assert.deepEqual(
      parse(Buffer.concat(frames), () => 1 + random(2 ** random(21))),
      messages,
    );
  }
});
