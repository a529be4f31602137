"""Keeps replicated balances in SQLite, and resumes from the index that it stored there."""

import argparse
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import IO

import raftsidecar
from raftsidecar import Entry, Position

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS balances (account TEXT PRIMARY KEY, amount INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS position (id INTEGER PRIMARY KEY, cluster TEXT, through INTEGER);
"""


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.executescript(SCHEMA)

    def position(self) -> Position | None:
        row = self.database.execute("SELECT cluster, through FROM position").fetchone()
        return Position(*row) if row else None

    def apply(self, entries: Sequence[Entry], position: Position) -> None:
        # One transaction, so a crash can never part the state from its position.
        with self.database:
            self.database.executemany(
                "INSERT INTO balances VALUES (?, ?)"
                " ON CONFLICT (account) DO UPDATE SET amount = amount + excluded.amount",
                filter(None, map(deposit_in, entries)),
            )
            self.database.execute("REPLACE INTO position VALUES (1, ?, ?)", position)

    def snapshot(self) -> Iterator[bytes]:
        with closing(self.database.execute("SELECT account, amount FROM balances")) as cursor:
            while rows := cursor.fetchmany(10_000):
                yield json.dumps(rows).encode() + b"\n"

    def restore(self, snapshot: IO[bytes], position: Position) -> None:
        with self.database:
            self.database.execute("DELETE FROM balances")
            for line in snapshot:
                self.database.executemany("INSERT INTO balances VALUES (?, ?)", json.loads(line))
            self.database.execute("REPLACE INTO position VALUES (1, ?, ?)", position)


def deposit_in(entry: Entry) -> tuple[str, int] | None:
    """Any exception would stop every replica, so whatever is not a deposit is passed over."""
    try:
        command = entry.command
    except (raftsidecar.UnsupportedValue, raftsidecar.UnknownType):
        return None
    match command:
        case {"account": str(account), "amount": int(amount)} if abs(amount) < 2**63:
            return account, amount
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="this copy's database")
    parser.add_argument("--deposit", nargs=2, metavar=("ACCOUNT", "AMOUNT"))
    parser.add_argument("--follow", action="store_true", help="keep applying until stopped")
    args = parser.parse_args()
    # The SDK uses this connection from one thread of its own.
    ledger = Ledger(sqlite3.connect(args.file, check_same_thread=False))
    stored = ledger.position()
    print(f"resuming after index {stored.through if stored else 0}", flush=True)
    with raftsidecar.sync.connect(name="ledger") as sidecar:
        attachment = sidecar.attach(ledger)
        if args.deposit:
            sidecar.propose({"account": args.deposit[0], "amount": int(args.deposit[1])})
        attachment.catch_up()
        with closing(sqlite3.connect(args.file)) as reader:
            balances = reader.execute("SELECT account, amount FROM balances ORDER BY account")
            print(json.dumps(dict(balances)), flush=True)
        if args.follow:
            attachment.wait_closed()


if __name__ == "__main__":
    main()
