import { type Budget, budgetOf, type Waiter, type WaitOptions } from "./deadlines.js";
import { cancelled } from "./errors.js";
import type { Link } from "./link.js";

interface Watcher extends Waiter {
  check(): void;
  fail(error: unknown): void;
}

/** How far a replica has applied the log, and who waits for it to get further. */
export class Progress {
  /** Every command up to this index has been applied. */
  index = 0;
  /** What the node had committed when it first took the subscription. */
  #startingCommit: number | undefined;
  readonly #link: Link;
  readonly #watchers = new Set<Watcher>();

  constructor(link: Link) {
    this.#link = link;
    link.observe({
      ended: (error) => {
        for (const watcher of this.#watchers) watcher.fail(error);
      },
    });
  }

  subscribed(commit: number): void {
    this.#startingCommit ??= commit;
    this.advance(this.index);
  }

  advance(index: number): void {
    this.index = index;
    for (const watcher of this.#watchers) watcher.check();
  }

  /** Resolves with the first truthy value of `condition`, which is tried now and at each advance. */
  until<Value>(condition: () => Value, budget: Budget, what: string): Promise<NonNullable<Value>> {
    const { deadlines } = this.#link.endpoint;
    return new Promise((resolve, reject) => {
      if (this.#link.failure) throw this.#link.failure;
      const finish = (): void => {
        this.#watchers.delete(watcher);
        deadlines.remove(watcher);
      };
      const watcher: Watcher = {
        ...budget,
        check: () => {
          try {
            const value = condition();
            if (!value) return;
            finish();
            resolve(value);
          } catch (error) {
            watcher.fail(error);
          }
        },
        fail: (error) => {
          finish();
          reject(error);
        },
        giveUp: (reason) =>
          watcher.fail(
            reason === "timeout" ? this.#link.timeoutError(what) : cancelled(budget.signal),
          ),
      };
      this.#watchers.add(watcher);
      watcher.check();
      if (this.#watchers.has(watcher)) deadlines.add(watcher);
    });
  }

  async reach(index: number, budget: Budget): Promise<void> {
    if (this.index >= index) return;
    await this.until(() => this.index >= index, budget, `this replica to reach index ${index}`);
  }

  /** Waits for the start of a replica. A long replay is no failure, so by default it has no limit. */
  async catchUp(options: WaitOptions): Promise<void> {
    const replay = budgetOf(options, Infinity);
    const answer = budgetOf(options, this.#link.endpoint.timeoutMs);
    await this.until(
      () => this.#startingCommit !== undefined,
      answer,
      "the node to have a cluster",
    );
    await this.reach(this.#startingCommit as number, replay);
  }
}
