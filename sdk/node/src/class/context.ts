/** The entry that a command is running for. It is the same on every replica. */
export interface Context {
  readonly index: number;
  /** When the leader took the command, in Unix milliseconds. It never goes back. */
  readonly time: number;
  /** The call's idempotency key, if it had one. */
  readonly key: string | undefined;
}

export const running: { entry: Context | undefined } = { entry: undefined };

/** Inside a command, gives its entry's index, time and key. */
export function context(): Context {
  if (!running.entry) {
    throw new Error("context() works only inside a command; in a unit test, use withContext()");
  }
  const { index, time, key } = running.entry;
  return { index, time, key };
}

/** Runs `action` as if for an entry, so that a class that uses `context()` can be tested with no daemon. */
export function withContext<Result>(entry: Partial<Context>, action: () => Result): Result {
  const outer = running.entry;
  running.entry = { index: 1, time: 0, key: undefined, ...entry };
  try {
    return action();
  } finally {
    running.entry = outer;
  }
}
