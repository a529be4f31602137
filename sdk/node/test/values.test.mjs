import assert from "node:assert/strict";
import { test } from "node:test";
import { runInThisContext } from "node:vm";
import { decode as libraryDecode, encode as libraryEncode } from "@msgpack/msgpack";
import { Ext, tuple } from "raftsidecar";
import { DecodeError } from "../lib/msgpack/reader.js";
import { Writer } from "../lib/msgpack/writer.js";
import { Decoder } from "../lib/values/decode.js";
import { Encoder } from "../lib/values/encode.js";
import { TypeRegistry } from "../lib/values/model.js";
import { Point } from "./support/bank.mjs";
import { hex, seededRandom, toHex, vectors } from "./support/common.mjs";

const types = new TypeRegistry([Point]);
const encoder = new Encoder(types);
const encode = (value) => encoder.encode(value, "value");
const decode = (bytes) => new Decoder(types, "throw").decode(bytes);
const evaluate = (source) =>
  runInThisContext(`(Point, Ext, tuple, hex) => ${source}`)(Point, Ext, tuple, hex);
const nest = (depth, wrap, core = 0) =>
  Array.from({ length: depth }).reduce((inner) => wrap(inner), core);
const VECTORS = vectors("values.json");

test("the shared vectors decode and encode as Python's do", () => {
  for (const vector of VECTORS.values) {
    const decoded = decode(hex(vector.hex));
    const written = vector.node_writes ?? vector.hex;
    assert.deepEqual(decoded, evaluate(vector.node), vector.name);
    assert.equal(toHex(encode(decoded)), written, vector.name);
    if (!vector.node_only_reads)
      assert.equal(toHex(encode(evaluate(vector.node))), written, vector.name);
  }
  for (const { name, node } of VECTORS.refused.filter((vector) => vector.node)) {
    assert.throws(() => encode(evaluate(node)), { code: "unsupported_value" }, name);
  }
  for (const vector of VECTORS.invalid)
    assert.throws(() => decode(hex(vector.hex)), DecodeError, vector.name);
});

test("a refusal names the value's type and place", () => {
  const cycle = { list: [] };
  cycle.list.push(cycle);
  const mapCycle = new Map();
  mapCycle.set("self", mapCycle);
  for (const [value, message] of [
    [{ user: { "e-mail": [0, undefined] } }, /^value\.user\["e-mail"\]\[1\] is undefined/],
    [new Map([[7, { pattern: /x/ }]]), /^value\[7\]\.pattern is an instance of RegExp/],
    [new Point(1, () => 2), /^value\.y is a function/],
    [[Object.create(null)], /^value\[0\] is an object with no prototype/],
    [{ [Symbol("tag")]: 1 }, /^value has Symbol\(tag\) as a symbol key/],
    [new Set([1n, 1]), /^value has two members that equal 1/],
    [new Set([new Date(5), new Date(5)]), /^value has two members/],
    [cycle, /^value\.list\[0\].* is a cycle/],
    [mapCycle, /^value\.self.* is a cycle/],
    [nest(33, (inner) => new Point(inner, 0)), /more than 32 Maps/],
  ]) {
    assert.throws(() => encode(value), {
      code: "unsupported_value",
      outcome: "not_applied",
      message,
    });
  }
});

test("a command is refused at the depth at which the daemon would refuse it", () => {
  encoder.write(
    new Writer(),
    nest(64, (inner) => [inner]),
  );
  assert.throws(
    () =>
      encoder.write(
        new Writer(),
        nest(65, (inner) => ({ inner })),
      ),
    { code: "too_large" },
  );
});

test("nesting that the daemon cannot see, inside an extension, is read as opaque", () => {
  const deep = new Ext(2, Buffer.concat([Buffer.alloc(1_000_000, 0x91), hex("00")]));
  assert.deepEqual(encode(decode(encode(deep))), encode(deep));
  assert.ok(decode(encode(deep)) instanceof Ext);

  const wrapped = encode(nest(40, (inner) => new Ext(2, encode([inner]))));
  let inside = decode(wrapped);
  for (let level = 0; level < 32; level++) [inside] = inside;
  assert.ok(inside instanceof Ext);
  assert.deepEqual(encode(decode(wrapped)), wrapped);
});

test("a map that turns out not to be an object keeps the order of its keys", () => {
  const map = new Map([
    ["b", 0],
    ["10", 1],
    ["9", 2],
    [3, 3],
  ]);
  assert.deepEqual([...decode(encode(map))], [...map]);
});

test("a changed Date drops the microseconds that it came with", () => {
  const date = decode(hex("d7ff1d6f28006b49d200"));
  date.setUTCMilliseconds(0);
  assert.equal(toHex(encode(date)), "d6ff6b49d200");
});

function randomValue(random, depth, plain) {
  const size = () =>
    [0, 1, 2, 4, 8, 15, 16, 17, 31, 32, 255, 256, 65_535, 65_536][random(depth > 2 ? 14 : 12)];
  const text = () => ["a", "é", "\ufffd", "😀"][random(4)].repeat(size());
  const items = () =>
    Array.from({ length: depth ? [0, 1, 3, 16][random(4)] : 0 }, () =>
      randomValue(random, depth - 1, plain),
    );
  const integer = () => (random(2) ? 2 ** random(53) : -(2 ** random(53))) + random(3) - 1;
  const makers = [
    () => [null, true, false, 0.1, -1e300][random(5)],
    integer,
    text,
    () => new Uint8Array(size()).fill(random(256)),
    items,
    () => Object.fromEntries(items().map((item, i) => [`k${i}`, item])),
    () => new Date(random(2 ** 31) * [1, 1000, 100_000, -20_000][random(4)]),
    () => BigInt(integer()) << BigInt(random(20)),
    () => new Map(items().map((item, i) => [random(2) ? i : String(i), item])),
    () => new Set([integer(), text(), null]),
    () => new Point(items(), tuple(...items())),
  ];
  return makers[random(plain ? 7 : makers.length)]();
}

test("random values come back exactly, and plain ones have the bytes that a library gives them", () => {
  for (let seed = 1; seed <= 500; seed++) {
    const value = randomValue(seededRandom(seed), 3, false);
    assert.deepEqual(decode(encode(value)), value, `seed ${seed}`);
    assert.deepEqual(encode(decode(encode(value))), encode(value), `seed ${seed}`);
    const plain = randomValue(seededRandom(seed), 3, true);
    assert.deepEqual(encode(plain), libraryEncode(plain), `seed ${seed}`);
    assert.deepEqual(libraryDecode(encode(plain)), plain, `seed ${seed}`);
  }
});

test("whatever damaged bytes decode to can be written again, and then stays the same", () => {
  const tolerant = new Decoder(types, "ext");
  const random = seededRandom(1);
  let decodable = 0;
  for (let round = 0; round < 30_000; round++) {
    const bytes = hex(VECTORS.values[random(VECTORS.values.length)].hex);
    for (let changes = 1 + random(2); changes > 0; changes--)
      bytes[random(bytes.length)] = random(256);
    let value;
    try {
      value = tolerant.decode(bytes);
    } catch (error) {
      assert.ok(error instanceof DecodeError, `${toHex(bytes)}: ${error}`);
      continue;
    }
    decodable++;
    assert.deepEqual(tolerant.decode(encode(value)), value, toHex(bytes));
  }
  assert.ok(decodable > 1000);
});

test("a bin of unknown size gets its shortest header, across slabs", () => {
  const writer = new Writer();
  for (const size of [0, 255, 256, 65_535, 65_536, 2_000_000, 3]) {
    const content = new Uint8Array(size).map((_, i) => i);
    const mark = writer.beginBinary();
    writer.raw(content);
    assert.equal(writer.endBinary(mark), size);
    assert.ok(writer.take().equals(libraryEncode(content)));
  }
});
