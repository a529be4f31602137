import { setImmediate } from "node:timers/promises";
import { budgetOf, type WaitOptions } from "./deadlines.js";
import type { Link } from "./link.js";

/** Asks which index makes a read linearizable, once for all the reads of a turn of the event loop. */
export class ReadIndex {
  readonly #link: Link;
  #unsent: Promise<number> | undefined;

  constructor(link: Link) {
    this.#link = link;
  }

  get(options: WaitOptions): Promise<number> {
    if (options.timeoutMs !== undefined || options.signal) return this.#ask(options);
    // Only a request that is yet to be sent may be shared: an earlier one could miss a write.
    this.#unsent ??= setImmediate().then(() => {
      this.#unsent = undefined;
      return this.#ask({});
    });
    return this.#unsent;
  }

  async #ask(options: WaitOptions): Promise<number> {
    const budget = budgetOf(options, this.#link.endpoint.timeoutMs);
    return (await this.#link.request<{ index: number }>({ op: "read" }, budget)).index;
  }
}
