"""The demo's Python app. It answers each line of input with a line of JSON."""

import json
import sys
from dataclasses import dataclass, field

import raftsidecar


@dataclass
class Bank:
    balances: dict[str, int] = field(default_factory=dict)

    @raftsidecar.command
    def deposit(self, account: str, amount: int) -> int:
        self.balances[account] = self.balances.get(account, 0) + amount
        return self.balances[account]


with raftsidecar.sync.connect(name="demo") as sidecar:
    bank = sidecar.replicate(Bank())
    for line in sys.stdin:
        match line.split():
            case ["deposit", account, amount]:
                print(json.dumps(bank.call(Bank.deposit, account, int(amount))), flush=True)
            case _:
                print(json.dumps(bank.read(lambda state: state.balances)), flush=True)
