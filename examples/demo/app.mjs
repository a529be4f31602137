// The demo's Node app. It answers each line of input with a line of JSON.

import { createInterface } from "node:readline";
import { connect } from "raftsidecar";

class Bank {
  balances = new Map();

  deposit(account, amount) {
    this.balances.set(account, (this.balances.get(account) ?? 0) + amount);
    return this.balances.get(account);
  }
}

const sidecar = await connect({ name: "demo" });
const bank = await sidecar.replicate(new Bank(), { commands: ["deposit"] });
for await (const line of createInterface({ input: process.stdin })) {
  const [action, account, amount] = line.split(" ");
  const answer =
    action === "deposit"
      ? await bank.call("deposit", account, Number(amount))
      : await bank.read((state) => Object.fromEntries(state.balances));
  console.log(JSON.stringify(answer));
}
await sidecar.close();
