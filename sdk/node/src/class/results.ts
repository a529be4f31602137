import { AppliedError, messageOf, NotAppliedError } from "../errors.js";
import type { Decoder } from "../values/decode.js";
import type { Encoder } from "../values/encode.js";
import { type Class, defineField, isPlainObject, type TypeRegistry } from "../values/model.js";

const MAX_RESULT_BYTES = 1 << 20;
const MAX_RESULTS = 200_000;
const MAX_TOTAL_BYTES = 64 << 20;
const MAX_AGE_MS = 24 * 3600 * 1000;

const BUILT_IN_ERRORS = new Map<string, Class>(
  Object.entries({ Error, TypeError, RangeError, SyntaxError, ReferenceError, URIError }),
);

export type KeptResult = [index: number, time: number, failed: boolean, value: Uint8Array];

/** The results of commands that had an idempotency key. They are part of the replicated state. */
export class KeptResults {
  readonly #types: TypeRegistry;
  readonly #encoder: Encoder;
  readonly #decoder: Decoder;
  /** In the order of their indexes. Those before `#oldest` have been dropped. */
  #results: KeptResult[] = [];
  #oldest = 0;
  #bytes = 0;

  constructor(types: TypeRegistry, encoder: Encoder, decoder: Decoder) {
    this.#types = types;
    this.#encoder = encoder;
    this.#decoder = decoder;
  }

  all(): KeptResult[] {
    return this.#results.slice(this.#oldest);
  }

  replace(results: KeptResult[]): void {
    this.#results = results;
    this.#oldest = 0;
    this.#bytes = results.reduce((sum, result) => sum + result[3].length, 0);
  }

  keep(index: number, time: number, failed: boolean, value: unknown): void {
    const encoded = failed ? this.#encodeFailure(value) : this.#tryEncode(value ?? null);
    if (!encoded) return;
    const results = this.#results;
    results.push([index, time, failed, encoded]);
    this.#bytes += encoded.length;
    while (
      results.length - this.#oldest > MAX_RESULTS ||
      this.#bytes > MAX_TOTAL_BYTES ||
      time - results[this.#oldest][1] > MAX_AGE_MS
    ) {
      this.#bytes -= results[this.#oldest][3].length;
      results[this.#oldest++] = DROPPED;
    }
    if (2 * this.#oldest > results.length) this.replace(this.all());
  }

  /** Returns what the command at `index` returned, or throws what it threw. */
  replay(index: number): unknown {
    const result = this.#find(index);
    if (!result) {
      const message = `the command was applied at index ${index}, but its result is not known here`;
      throw new AppliedError("result_unavailable", message, { index });
    }
    let value: unknown;
    try {
      value = this.#decoder.decode(result[3]);
    } catch (cause) {
      const message = `the command was applied at index ${index}, but ${messageOf(cause)}`;
      throw new AppliedError("result_unavailable", message, { index, cause });
    }
    if (!result[2]) return value;
    const [name, message, , fields] = value as [string, string, unknown?, unknown?];
    const type = this.#types.classes.get(name) ?? BUILT_IN_ERRORS.get(name);
    if (type !== Error && !(type?.prototype instanceof Error)) {
      throw new AppliedError("command_failed", `the first call threw ${name}: ${message}`, {
        index,
      });
    }
    const error = Reflect.construct(Error, [message], type as Class);
    if (isPlainObject(fields)) for (const key in fields) defineField(error, key, fields[key]);
    throw error;
  }

  #find(index: number): KeptResult | undefined {
    let low = this.#oldest;
    let high = this.#results.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#results[middle][0] < index) low = middle + 1;
      else high = middle;
    }
    return this.#results[low]?.[0] === index ? this.#results[low] : undefined;
  }

  #encodeFailure(thrown: unknown): Uint8Array | undefined {
    const message = messageOf(thrown).toWellFormed();
    if (!(thrown instanceof Error)) return this.#tryEncode([typeof thrown, message]);
    const name =
      this.#types.errorNames.get(Object.getPrototypeOf(thrown)) ?? thrown.constructor.name;
    const hasFields = Object.keys(thrown).length > 0;
    const detailed = hasFields && this.#tryEncode([name, message, [message], { ...thrown }]);
    return detailed || this.#tryEncode([name, message]);
  }

  #tryEncode(value: unknown): Uint8Array | undefined {
    try {
      const encoded = this.#encoder.encode(value, "result");
      return encoded.length <= MAX_RESULT_BYTES ? encoded : undefined;
    } catch (error) {
      if (error instanceof NotAppliedError) return undefined;
      throw error;
    }
  }
}

const DROPPED: KeptResult = [0, 0, false, new Uint8Array(0)];
