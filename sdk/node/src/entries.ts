import { cancelled } from "./errors.js";
import { type Entry, Inbox } from "./inbox.js";
import { type Endpoint, Link } from "./link.js";
import { checkIndex, toMilliseconds } from "./protocol.js";
import type { TypeRegistry } from "./values/model.js";

export interface EntriesOptions {
  /** Start after this index. The default, 0, is the start of the log. */
  after?: number;
  /** The cluster that a stored `after` came from. Another cluster fails with `wrong_cluster`. */
  cluster?: string;
  /** Only entries from this time on: their event time if they have one, else the leader's. */
  since?: Date | number;
  /** Only entries before this time. */
  until?: Date | number;
  /** With `false`, stop at what this node has committed now. The default is to wait for more. */
  follow?: boolean;
  signal?: AbortSignal;
}

/** Yields committed commands in order, over a connection of its own. */
export async function* readEntries(
  endpoint: Endpoint,
  types: TypeRegistry,
  options: EntriesOptions,
): AsyncGenerator<Entry, void, undefined> {
  const { since, until, signal, follow = true } = options;
  const fields = {
    after: checkIndex("after", options.after ?? 0),
    since: since === undefined ? undefined : toMilliseconds("since", since),
    until: until === undefined ? undefined : toMilliseconds("until", until),
  };
  if (signal?.aborted) throw cancelled(signal);
  const link = new Link(endpoint, options.cluster);
  const stop = (): void => link.end(cancelled(signal));
  signal?.addEventListener("abort", stop);
  try {
    const inbox = new Inbox(link, fields, types);
    let end = Infinity;
    for (let through = fields.after; through < end; ) {
      const event = await inbox.take();
      if (event.kind === "interrupted") event.handled();
      else if (event.kind === "subscribed" && !follow && end === Infinity) end = event.commit;
      else if (event.kind === "entries") {
        for (const entry of event.entries) {
          if (entry.index > end) return;
          if (signal?.aborted) throw cancelled(signal);
          yield entry;
        }
        through = event.through;
        inbox.subscription.applied(through, event.bytes);
      }
    }
  } finally {
    signal?.removeEventListener("abort", stop);
    stop();
  }
}
