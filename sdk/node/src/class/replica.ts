import { type Terms, termsOf, type WriteOptions } from "../batch.js";
import { budgetOf, type WaitOptions } from "../deadlines.js";
import { RaftSidecarError } from "../errors.js";
import { type Endpoint, Link } from "../link.js";
import { checkIndex, checkName } from "../protocol.js";
import { ReadIndex } from "../read-index.js";
import type { Types } from "../values/model.js";
import { Applier } from "./applier.js";
import { Driver } from "./driver.js";

/** The names of the methods of `State` that can be commands: those that are not async. */
export type CommandName<State> = {
  [Name in keyof State & string]: State[Name] extends (...args: never[]) => infer Result
    ? 0 extends 1 & Result
      ? Name
      : [Extract<Result, PromiseLike<unknown>>] extends [never]
        ? Name
        : never
    : never;
}[keyof State & string];

type Arguments<Method> = Method extends (...args: infer List) => unknown ? List : never;
type Result<Method> = Method extends (...args: never[]) => infer Value ? Value : never;
/** A kept result has no `undefined`, so the repeat of a key gets `null` in its place. */
type KeptResult<Value> = undefined extends Value ? Value | null : Value;

export interface ReplicateOptions<Name extends string> extends WaitOptions {
  /** The methods that change the state: a list, or an object that gives each its name in the log. */
  commands: readonly Name[] | Readonly<Record<Name, string>>;
  /** The replica name. A cluster has one. The default is the class's name. */
  name?: string;
  /** The classes whose instances arguments, results and state may hold, and those that commands throw. */
  types?: Types;
  /** Indexes of entries to ignore. Every replica must be given the same. */
  skip?: Iterable<number>;
}

export interface ReadOptions extends WaitOptions {
  /** Read this replica as it is, with no majority. It may be behind. */
  local?: boolean;
  /** Read this replica once it has reached that index, with no majority. */
  minIndex?: number;
}

/** Makes calls with the options that were given to `using`. */
export interface Caller<State, Name extends keyof State> {
  call<Method extends Name>(
    method: Method,
    ...args: Arguments<State[Method]>
  ): Promise<KeptResult<Result<State[Method]>>>;
}

/** An instance of a user's class that is kept the same on every node. */
export class Replica<State extends object, Name extends keyof State & string = CommandName<State>> {
  readonly #state: State;
  readonly #applier: Applier;
  readonly #link: Link;
  readonly #driver: Driver;
  readonly #readIndex: ReadIndex;
  readonly #terms: Terms;

  /** @internal */
  static async start<State extends object, Name extends keyof State & string>(
    endpoint: Endpoint,
    state: State,
    options: ReplicateOptions<Name>,
  ): Promise<Replica<State, Name>> {
    const applier = new Applier(state, options);
    const name = checkName("name", options.name ?? state.constructor.name);
    if (replicated.has(state))
      throw new TypeError("this instance has been replicated; give a new one");
    const link = new Link(endpoint);
    const driver = new Driver(link, applier, name);
    const replica = new Replica<State, Name>(state, applier, link, driver);
    replicated.add(state);
    try {
      await driver.progress.catchUp(options);
    } catch (error) {
      if (driver.progress.index === 0 && !link.failure) replicated.delete(state);
      replica.close();
      throw error;
    }
    link.reportFailure();
    return replica;
  }

  private constructor(state: State, applier: Applier, link: Link, driver: Driver) {
    this.#state = state;
    this.#applier = applier;
    this.#link = link;
    this.#driver = driver;
    this.#readIndex = new ReadIndex(link);
    this.#terms = termsOf({}, link.endpoint.timeoutMs);
  }

  /** Every command up to this index has been applied here. Another node can take it as `minIndex`. */
  get index(): number {
    return this.#driver.progress.index;
  }

  /** Runs a command once on every replica, and gives what it returned or threw on this one. */
  call<Method extends Name>(
    method: Method,
    ...args: Arguments<State[Method]>
  ): Promise<Result<State[Method]>> {
    return this.#driver.proposer.add(this.#terms, method, args) as Promise<never>;
  }

  /** Gives calls an idempotency key, a fence, a timeout or a signal. */
  using(options: WriteOptions): Caller<State, Name> {
    const terms = termsOf(options, this.#link.endpoint.timeoutMs);
    const { proposer } = this.#driver;
    return { call: (method, ...args) => proposer.add(terms, method, args) as Promise<never> };
  }

  /**
   * Gives a copy of what `view` returns, on state that has every write acknowledged before this call.
   * The view must not change the state.
   */
  async read<Value>(view: (state: State) => Value, options: ReadOptions = {}): Promise<Value> {
    const { local, minIndex } = options;
    const budget = budgetOf(options, this.#link.endpoint.timeoutMs);
    let index = checkIndex("minIndex", minIndex ?? 0);
    if (!(local ?? minIndex !== undefined))
      index = Math.max(index, await this.#readIndex.get(options));
    if (this.index < index) await this.#driver.progress.reach(index, budget);
    if (this.#link.failure) throw this.#link.failure;
    return this.#applier.detach(view(this.#state));
  }

  /** Gives a copy of the first truthy value of `condition`. It has no timeout unless one is given. */
  async waitFor<Value>(
    condition: (state: State) => Value,
    options: WaitOptions = {},
  ): Promise<Exclude<NonNullable<Value>, false>> {
    const budget = budgetOf(options, Infinity);
    const value = this.#driver.progress.until(
      () => this.#applier.detach(condition(this.#state)),
      budget,
      "the condition",
    );
    return value as Promise<never>;
  }

  /** Resolves once few calls are waiting. A loop that does not await its calls should await this. */
  drain(): Promise<void> {
    return this.#driver.proposer.drain();
  }

  /** Stops this replica. Calls that are still waiting fail with `closed`. */
  close(): void {
    this.#link.end(new RaftSidecarError("closed", "the replica was closed"));
  }
}

/** Replay starts from the instance as it is, so one that has had entries would get them twice. */
const replicated = new WeakSet<object>();
