// Stands in for the daemon where a test needs answers, or an order of them, that a real one gives only by chance.

import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { decode, encode } from "@msgpack/msgpack";
import { connect } from "raftsidecar";
import { eventually, PATIENCE_MS, tempFolder } from "./common.mjs";

export const CLUSTER = "00000000000000c1";

class Request {
  constructor(socket, message) {
    Object.assign(this, message, { socket });
    this.commands = message.commands?.map((command) => decode(command));
    this.encoded = message.commands;
  }

  send(message) {
    const body = encode(message);
    const length = Buffer.alloc(4);
    length.writeUInt32BE(body.length);
    this.socket.write(Buffer.concat([length, body]));
  }

  reply(fields = {}) {
    this.send({ id: this.id, ...fields });
  }

  refuse(code, notApplied) {
    this.reply({ error: { code, message: `scripted ${code}`, not_applied: notApplied } });
  }

  /** Sends this proposal's commands as entries from `index`. */
  deliver(index) {
    const entries = this.encoded.map((bytes, i) => [
      index + i,
      1,
      0,
      this.session,
      this.seq + i,
      bytes,
      null,
      this.key ?? null,
    ]);
    this.send({ op: "entries", entries, through: index + entries.length - 1 });
  }
}

/** It answers `hello`, `session` and `subscribe` unless `handlers` does, and queues the rest for `next`. */
export async function scriptedDaemon(t, handlers = {}) {
  const path = join(tempFolder(t), "daemon.sock");
  const queued = [];
  let sessions = 0;
  const answers = {
    hello(request) {
      request.reply({ version: 1, node: "a", cluster: CLUSTER, limits: { window_bytes: 2 << 20 } });
      request.send({ op: "role", role: "leader", leader: "a", term: 1 });
    },
    session: (request) => request.reply({ session: ++sessions, cluster: CLUSTER }),
    subscribe: (request) => request.reply({ cluster: CLUSTER, commit: 0 }),
    ...handlers,
  };
  const server = createServer((socket) => {
    let input = Buffer.alloc(0);
    socket.on("error", () => {});
    socket.on("data", (data) => {
      input = Buffer.concat([input, data]);
      while (!socket.destroyed && input.length >= 4 && input.length >= 4 + input.readUInt32BE()) {
        const request = new Request(socket, decode(input.subarray(4, 4 + input.readUInt32BE())));
        input = input.subarray(4 + input.readUInt32BE());
        if (answers[request.op]) answers[request.op](request);
        else queued.push(request);
      }
    });
  });
  await once(server.listen(path), "listening");
  const sidecar = await connect({ socket: path, timeoutMs: PATIENCE_MS });
  t.after(async () => {
    await sidecar.close();
    server.close();
  });
  async function next(op) {
    await eventually(op, () => queued.some((request) => request.op === op));
    return queued.splice(
      queued.findIndex((request) => request.op === op),
      1,
    )[0];
  }
  return { sidecar, next, queued };
}
