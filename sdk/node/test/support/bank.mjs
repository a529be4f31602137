import { context } from "raftsidecar";

export class Overdrawn extends Error {
  constructor(account, missing) {
    super(`${account} is ${missing} short`);
    this.missing = missing;
  }
}

export class Point {
  constructor(x, y) {
    this.x = x;
    this.y = y;
  }
}

export class Bank {
  balances = new Map();
  notes = [];

  deposit(account, amount) {
    this.balances.set(account, (this.balances.get(account) ?? 0) + amount);
    return this.balances.get(account);
  }

  withdraw(account, amount) {
    const balance = this.balances.get(account) ?? 0;
    if (balance < amount) throw new Overdrawn(account, amount - balance);
    return this.deposit(account, -amount);
  }

  note(value = "nothing") {
    this.notes.push(value);
    return this.notes;
  }

  entry() {
    return context();
  }
}

export const BANK = {
  commands: ["deposit", "withdraw", "note", "entry"],
  types: [Overdrawn, Point],
};
