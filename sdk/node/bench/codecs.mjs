// CPU time for each 128-byte command, in requests and events of 512: the SDK's codec beside two libraries.

import { Decoder, Encoder } from "@msgpack/msgpack";
import { Packr } from "msgpackr";
import { FrameParser } from "../lib/frames.js";
import { Reader } from "../lib/msgpack/reader.js";
import { Writer } from "../lib/msgpack/writer.js";
import { PLAIN_DECODER } from "../lib/values/decode.js";
import { PLAIN_ENCODER } from "../lib/values/encode.js";

const BATCH = 512;
const ROUNDS = 2000;
const command = ["put", ["key-123456", "v".repeat(109)]];
const commands = Array.from({ length: BATCH }, () => command);

const [encoder, decoder] = [new Encoder(), new Decoder()];
const packr = new Packr({ useRecords: false, int64AsType: "number" });
const entries = commands.map((_, i) => [
  1e6 + i,
  3,
  Date.now(),
  5,
  1e6 + i,
  encoder.encode(command),
  null,
  null,
]);
const event = Buffer.from(encoder.encode({ op: "entries", entries, through: 2e6 }));

function library(encode, decode) {
  return {
    encode: () => encode({ commands: commands.map((value) => encode(value)) }),
    decode() {
      for (const entry of decode(event).entries) decode(entry[5]);
    },
  };
}

const writer = new Writer();
const reader = new Reader(event);
const parser = new FrameParser({
  entry: ({ bytes, start, end }) => PLAIN_DECODER.read(reader.reset(bytes, start, end)),
  message() {},
});
event.copy(parser.space(), parser.space().writeUInt32BE(event.length));

const codecs = {
  "this SDK": {
    encode() {
      for (const value of commands) {
        const mark = writer.beginBinary();
        PLAIN_ENCODER.write(writer, value);
        writer.endBinary(mark);
      }
      writer.take();
    },
    decode: () => parser.filled(4 + event.length),
  },
  msgpackr: library(
    (value) => packr.pack(value),
    (bytes) => packr.unpack(bytes),
  ),
  "@msgpack/msgpack": library(
    (value) => encoder.encode(value),
    (bytes) => decoder.decode(bytes),
  ),
};

function nanosecondsEach(batch) {
  for (let round = 0; round < ROUNDS / 4; round++) batch();
  const before = process.cpuUsage();
  for (let round = 0; round < ROUNDS; round++) batch();
  const { user, system } = process.cpuUsage(before);
  return Math.round(((user + system) * 1000) / (ROUNDS * BATCH));
}

for (const [name, { encode, decode }] of Object.entries(codecs)) {
  console.log(
    `${name}: encode ${nanosecondsEach(encode)} ns, decode ${nanosecondsEach(decode)} ns`,
  );
}
