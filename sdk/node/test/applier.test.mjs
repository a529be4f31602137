import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { decode, encode } from "@msgpack/msgpack";
import { context, withContext } from "raftsidecar";
import { Applier } from "../lib/class/applier.js";
import { DICTIONARY_COMMANDS, DictionaryState } from "../lib/class/dictionary.js";
import { Writer } from "../lib/msgpack/writer.js";
import { BANK, Bank, Overdrawn, Point } from "./support/bank.mjs";
import { hex, toHex, vectors } from "./support/common.mjs";

const VECTORS = vectors("values.json");

function replicaOf(state, options = BANK) {
  const applier = new Applier(state, options);
  let index = 0;
  const apply = (bytes, fields, hasCaller = true) => {
    const entry = {
      index: ++index,
      time: 0,
      bytes: Buffer.from(bytes),
      start: 0,
      end: bytes.length,
    };
    return applier.apply({ ...entry, ...fields }, hasCaller);
  };
  const call = (method, args, fields, hasCaller) => {
    const writer = new Writer();
    applier.writeCall(writer, method, args);
    return apply(writer.take(), fields, hasCaller);
  };
  return { state, applier, apply, call };
}

const envelope = (state, more) =>
  Buffer.from(encode({ format: "raftsidecar.class", version: 1, state, results: [], ...more }));

test("entries that are no class command, or are invalid, change nothing", () => {
  const { state, apply } = replicaOf(new Bank(), { commands: { note: "put" } });
  for (const vector of VECTORS.ignored) apply(hex(vector.hex), {}, false);
  for (const vector of VECTORS.invalid) apply(hex(`92a370757491${vector.hex}`), {}, false);
  assert.deepEqual(state, new Bank());
  apply(hex("92a37075749101"));
  assert.deepEqual(state.notes, [1]);
});

test("an unknown command or type stops the replica with the ways out, and skip is one", () => {
  const audit = encode(["audit", []]);
  assert.throws(() => replicaOf(new Bank()).apply(audit, { index: 41 }), {
    code: "unknown_command",
    index: 41,
    message: /index 41.*"audit".*newer code.*skip: \[41\]/,
  });
  assert.equal(
    replicaOf(new Bank(), { ...BANK, skip: [41] }).apply(audit, { index: 41 }, false),
    undefined,
  );
  assert.throws(() => replicaOf(new Bank()).apply(encode(["constructor", []])), {
    code: "unknown_command",
  });

  const writer = new Writer();
  new Applier(new Bank(), BANK).writeCall(writer, "note", [new Point(1, 2)]);
  assert.throws(() => replicaOf(new Bank(), { commands: ["note"] }).apply(writer.take()), {
    code: "unknown_type",
    message: /"Point"/,
  });
});

test("an exception is a result, unless other nodes may not have met it", async () => {
  class Faulty {
    steps = 0;
    halfway() {
      this.steps++;
      throw new RangeError("too far");
    }
    recurse() {
      return this.recurse() + 1;
    }
    readFile() {
      try {
        readFileSync("/no/such/file");
      } catch (cause) {
        throw new Error("no settings", { cause });
      }
    }
    promise() {
      return Promise.resolve();
    }
  }
  const { state, call } = replicaOf(new Faulty(), {
    commands: ["halfway", "recurse", "readFile", "promise"],
  });
  await assert.rejects(call("halfway", []), RangeError);
  assert.equal(state.steps, 1);
  for (const method of ["recurse", "readFile", "promise"]) {
    assert.throws(() => call(method, []), { code: "replica_failed", message: new RegExp(method) });
  }
  assert.throws(context, /only inside a command/);
});

test("arguments and results are copies, and trailing undefined arguments take their defaults", () => {
  const { state, call } = replicaOf(new Bank());
  const argument = { tags: [] };
  const result = call("note", [argument]);
  argument.tags.push("later");
  result.push("mine");
  call("note", [undefined]);
  assert.deepEqual(state.notes, [{ tags: [] }, "nothing"]);
});

test("a class can be tested alone, with a context", () => {
  assert.deepEqual(
    withContext({ time: 7 }, () => new Bank().entry()),
    { index: 1, time: 7, key: undefined },
  );
});

test("a class that a snapshot could not bring back is refused at the start, by name", () => {
  class Hidden {
    #total = 0;
    add() {
      this.#total += 1;
      return this.#total;
    }
  }
  class Heir extends Hidden {}
  class Registry extends Map {}
  const shared = [];
  for (const [state, message] of [
    [new Heir(), /Hidden\.#total is private/],
    [new Registry(), /extends Map/],
    [Object.assign(new Bank(), { leader: undefined }), /Bank\.leader is undefined/],
    [Object.assign(new Bank(), { onChange() {} }), /Bank\.onChange is a function/],
    [Object.assign(new Bank(), { blob: Buffer.alloc(1) }), /Bank\.blob is a Buffer/],
    [
      Object.assign(new Bank(), { a: shared, b: { shared } }),
      /Bank\.a and Bank\.b\.shared are one object/,
    ],
    [Object.assign(new Bank(), { rates: Object.freeze({}) }), /Bank\.rates is frozen/],
    [Object.assign(new Bank(), { match: /a/.exec("a") }), /Bank\.match has a property index/],
    [
      Object.assign(new Bank(), { byName: Object.assign(new Map(), { x: 1 }) }),
      /Bank\.byName has a property x/,
    ],
    [Object.defineProperty(new Bank(), "secret", { value: 1 }), /Bank has secret as/],
  ]) {
    assert.throws(() => new Applier(state, { commands: [] }), {
      code: "unsupported_value",
      message,
    });
  }
  assert.throws(
    () => new Applier(new Bank(), { commands: [], types: [Hidden] }),
    /#total is private/,
  );
  assert.throws(
    () => new Applier(new Bank(), { commands: ["depsit"] }),
    /Bank\.depsit is not a method/,
  );
  assert.throws(() => new Applier({ async save() {} }, { commands: ["save"] }), /save is async/);
  assert.throws(() => new Applier(Bank, BANK), /give an instance/);
});

test("private methods and getters are no state", () => {
  class Tidy {
    total = 0;
    get #next() {
      return this.total + 1;
    }
    #store(total) {
      this.total = total;
    }
    add() {
      this.#store.call(this, this.#next);
      return this.total;
    }
  }
  assert.equal(replicaOf(new Tidy(), { commands: ["add"] }).call("add", []), 1);
});

test("state that a command makes unfit is found on its first run", () => {
  for (const [spoil, message] of [
    [(bank) => bank.notes.push(/x/), /Bank\.notes\[0\] is an instance of RegExp/],
    [(bank) => delete bank.notes, /Bank\.notes was deleted/],
    [(bank) => Object.assign(bank, { balances: {} }), /Bank\.balances began as a Map/],
  ]) {
    const { state, applier, call } = replicaOf(new Bank());
    call("entry", []);
    spoil(state);
    assert.throws(() => applier.checkState(), { code: "unsupported_value", message });
    assert.throws(() => applier.snapshot(), { code: "unsupported_value", message });
  }
});

test("a restore fills missing fields, keeps unknown ones and follows the class's kinds of map", () => {
  const { state, applier, call } = replicaOf(Object.assign(new Bank(), { limits: { daily: 1 } }));
  call("note", ["stale"]);
  state.temporary = 1;
  applier.restore(envelope({ balances: { x: 5 }, added: [1] }, { later: true }), 9);
  assert.deepEqual(
    { ...state },
    { balances: new Map([["x", 5]]), notes: [], limits: { daily: 1 }, added: [1] },
  );

  const other = replicaOf({ balances: {} }, { commands: [] });
  other.applier.restore(applier.snapshot(), 9);
  assert.deepEqual(other.state.balances, { x: 5 });
});

test("a snapshot in another format is refused, and changes nothing", () => {
  const { state, applier } = replicaOf(new Bank());
  const good = envelope({ notes: [1] });
  for (const bytes of [
    Buffer.alloc(0),
    Buffer.from("SQLite format 3"),
    envelope({}, { version: 2 }),
    envelope({}, { format: "other" }),
    envelope({ notes: [1] }, { results: [1] }),
    good.subarray(0, -1),
  ]) {
    assert.throws(() => applier.restore(bytes, 9), { code: "bad_snapshot", index: 9 });
  }
  assert.deepEqual(state, new Bank());
});

test("the shared snapshot restores, with its kept results", () => {
  const { state, applier } = replicaOf(new DictionaryState(), { commands: DICTIONARY_COMMANDS });
  applier.restore(Buffer.from(VECTORS.snapshot, "hex"), 6);
  assert.deepEqual(state.items, new Map([["a", [hex("01"), 5]]]));
  assert.equal(applier.keptResult(5), 5);
  assert.throws(() => applier.keptResult(6), new TypeError("bad arguments"));
  assert.ok(toHex(applier.snapshot()).endsWith(VECTORS.snapshot.split("a7726573756c7473")[1]));
});

test("kept results survive a snapshot, as the type that was thrown", () => {
  const first = replicaOf(new Bank());
  first.call("note", [new Point(1, 2n)], { key: "a" }, false);
  first.call("withdraw", ["x", 3], { key: "b" }, false);
  first.call("note", ["no key"], {}, false);
  const { applier } = replicaOf(new Bank());
  applier.restore(first.applier.snapshot(), 3);
  assert.deepEqual(applier.keptResult(1), [new Point(1, 2n)]);
  assert.throws(() => applier.keptResult(2), Overdrawn);
  assert.throws(() => applier.keptResult(2), { message: "x is 3 short", missing: 3 });
  assert.throws(() => applier.keptResult(3), {
    code: "result_unavailable",
    outcome: "applied",
    index: 3,
  });

  const stranger = replicaOf(new Bank(), { commands: [], types: [Point] }).applier;
  stranger.restore(first.applier.snapshot(), 3);
  assert.throws(() => stranger.keptResult(2), {
    code: "command_failed",
    message: /Overdrawn: x is 3 short/,
  });
});

test("kept results are bounded by age, count and size", () => {
  const { applier, call } = replicaOf(
    { fill: 0, __proto__: { make: (size) => "x".repeat(size) } },
    { commands: ["make"] },
  );
  const make = (size, time) => call("make", [size], { key: "k", time }, false);
  const kept = () => decode(applier.snapshot()).results.map(([index]) => index);
  const day = 24 * 3600 * 1000;
  make(1, 0);
  make(1, day);
  make(2 << 20, day);
  assert.deepEqual(kept(), [1, 2]);
  make(1, day + 1);
  assert.deepEqual(kept(), [2, 4]);
  for (let i = 0; i < 70; i++) make(1_000_000, day + 1);
  assert.equal(kept().length, 67);

  const small = Buffer.from(encode(["make", [0]]));
  for (let index = 101; index <= 200_110; index++) {
    applier.apply(
      { index, time: day + 1, key: "k", bytes: small, start: 0, end: small.length },
      false,
    );
  }
  assert.throws(() => applier.keptResult(110), { code: "result_unavailable" });
  assert.equal(applier.keptResult(111), "");
});

test("the dictionary refuses other arguments, and changes nothing", async () => {
  const { state, apply } = replicaOf(new DictionaryState(), { commands: DICTIONARY_COMMANDS });
  const value = hex("01");
  for (const command of [
    ["set", [1, value]],
    ["set", ["a", "text"]],
    ["set", ["a", value, 0]],
    ["delete", []],
    ["compare_and_set", ["a", 0.5, value]],
    ["compare_and_set", ["a", 0]],
  ]) {
    await assert.rejects(apply(encode(command)), TypeError);
  }
  assert.equal(state.items.size, 0);
});
