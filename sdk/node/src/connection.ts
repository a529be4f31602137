import { createConnection, type Socket } from "node:net";
import { RaftSidecarError } from "./errors.js";
import { FrameParser, type Message, writeRequest } from "./frames.js";
import { Writer } from "./msgpack/writer.js";
import {
  fromWire,
  type RawEntry,
  type Request,
  type RestoreChunk,
  type RoleState,
  type WireError,
} from "./protocol.js";

/** Receives a reply. It is not called if the connection ends first. */
export type ReplyHandler<Reply> = (error: WireError | undefined, reply: Reply) => void;

/** Receives the events of a connection's one subscription. */
export interface StreamHandler {
  entry(entry: RawEntry): void;
  through(index: number, eventBytes: number): void;
  restore(chunk: RestoreChunk): void;
  snapshotRequest(index: number): void;
  closed(error: WireError): void;
}

export interface ConnectionHandler {
  connected(): void;
  role(role: RoleState): void;
  closed(cause: Error | undefined): void;
}

/** One socket to the daemon. It matches replies to requests and routes events, with no retry. */
export class Connection {
  stream: StreamHandler | undefined;
  readonly #socket: Socket;
  readonly #handler: ConnectionHandler;
  readonly #output = new Writer();
  readonly #pending = new Map<number, ReplyHandler<never>>();
  #nextId = 1;
  #closed = false;

  constructor(path: string, handler: ConnectionHandler) {
    this.#handler = handler;
    const parser = new FrameParser({
      entry: (entry) => this.stream?.entry(entry),
      message: (message, size) => this.#route(message, size),
    });
    const callback = (size: number): boolean => {
      try {
        parser.filled(size);
      } catch (cause) {
        const message = `cannot read what came from ${path} (${cause}); is it a raftsidecar socket?`;
        this.close(new RaftSidecarError("protocol_error", message, { cause }));
      }
      return true;
    };
    this.#socket = createConnection({ path, onread: { buffer: () => parser.space(), callback } });
    this.#socket.on("connect", () => handler.connected());
    this.#socket.on("error", (error) => this.close(error));
    this.#socket.on("end", () => this.close());
  }

  /** Adds a request to the next `flush`, and returns its id. */
  queue<Reply>(request: Request, onReply: ReplyHandler<Reply>): number {
    const id = this.#nextId++;
    writeRequest(this.#output, id, request);
    this.#pending.set(id, onReply);
    return id;
  }

  flush(): void {
    if (this.#output.length > 0 && !this.#closed) this.#socket.write(this.#output.take());
  }

  send<Reply>(request: Request, onReply: ReplyHandler<Reply>): number {
    const id = this.queue(request, onReply);
    this.flush();
    return id;
  }

  /** Sends a message that has no reply. */
  notify(request: Request): void {
    writeRequest(this.#output, undefined, request);
    this.flush();
  }

  /** Drops the reply to a request, should it come. */
  forget(id: number): void {
    this.#pending.delete(id);
  }

  pause(): void {
    this.#socket.pause();
  }

  resume(): void {
    this.#socket.resume();
  }

  close(cause?: Error): void {
    if (this.#closed) return;
    this.#closed = true;
    this.stream = undefined;
    this.#pending.clear();
    this.#socket.destroy();
    this.#handler.closed(cause);
  }

  #route(message: Message, size: number): void {
    if (this.#closed) return;
    if (message.id !== undefined) {
      const onReply = this.#pending.get(message.id);
      this.#pending.delete(message.id);
      onReply?.(message.error, message as never);
      return;
    }
    const { index = 0, error } = message;
    switch (message.op) {
      case "entries":
        this.stream?.through(message.through as number, size);
        break;
      case "restore": {
        const {
          offset = 0,
          data = Buffer.alloc(0),
          done = false,
        } = message as Partial<RestoreChunk>;
        this.stream?.restore({ index, offset, data, done });
        break;
      }
      case "snapshot_request":
        this.stream?.snapshotRequest(index);
        break;
      case "role": {
        const { role = "joining", leader = null, term = 0 } = message as Partial<RoleState>;
        this.#handler.role({ role, leader, term });
        break;
      }
      case "closed":
        if (message.scope === "subscription") this.stream?.closed(error as WireError);
        else this.close(error && fromWire(error));
        break;
    }
  }
}
