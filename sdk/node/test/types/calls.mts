// Compiled, never run. Each @ts-expect-error fails the build if its line is accepted.

import { connect, type Entry, type Replica } from "raftsidecar";

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): {
  is<Expected>(...proof: Same<Actual, Expected> extends true ? [] : [never]): void;
};

declare class Bank {
  balances: Map<string, number>;
  deposit(account: string, amount: number, memo?: string): number;
  close(account: string): number | undefined;
  fail(): never;
  total(): number;
  fetchRates(): Promise<number>;
}

const sidecar = await connect();
const bank = await sidecar.replicate(new Bank(), { commands: ["deposit", "close", "fail"] });

typeOf(bank).is<Replica<Bank, "deposit" | "close" | "fail">>();
typeOf(await bank.call("deposit", "x", 5)).is<number>();
typeOf(await bank.using({ key: "k" }).call("deposit", "x", 5, "memo")).is<number>();
typeOf(await bank.using({ key: "k" }).call("close", "x")).is<number | undefined | null>();
typeOf(await bank.read((state) => state.balances.get("x"))).is<number | undefined>();
typeOf(await bank.waitFor((state) => state.total() > 1 && state.balances.get("x"))).is<number>();
// @ts-expect-error: the result is a number
typeOf(await bank.call("deposit", "x", 5)).is<string>();
// @ts-expect-error: an argument has the wrong type
await bank.call("deposit", "x", "5");
// @ts-expect-error: an argument is missing
await bank.using({}).call("deposit", "x");
// @ts-expect-error: this method is not among the commands
await bank.call("total");
// @ts-expect-error: a field is no command
await sidecar.replicate(new Bank(), { commands: ["balances"] });
// @ts-expect-error: an async method is no command
await sidecar.replicate(new Bank(), { commands: ["fetchRates"] });

const renamed = await sidecar.replicate(new Bank(), { commands: { close: "close_account" } });
typeOf(await renamed.call("close", "x")).is<number | undefined>();
// @ts-expect-error: calls use the method's name
await renamed.call("close_account", "x");

const limits = await sidecar.dictionary<number>();
typeOf(await limits.get("x")).is<number | undefined>();
// @ts-expect-error: the values are numbers
await limits.set("x", "many");

await using lock = await sidecar.lock("job");
await bank.using({ fence: lock, signal: lock.signal }).call("close", "x");
for await (const entry of sidecar.entries<string>()) typeOf(entry).is<Entry<string>>();
sidecar.on("role", ({ leader }) => typeOf(leader).is<string | null>());
