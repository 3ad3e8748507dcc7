// Everything that reaches into amqplib's internals, and the reason why its version range is narrow.
import type { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import process from "node:process";
import type { Readable } from "node:stream";
import type { ChannelModel, ConfirmChannel } from "amqplib";
import type { Table } from "../headers.ts";

interface Internals {
  stream: Socket;
  unparsed: { bytes: Buffer };
  channels: { buffer: Readable }[];
  freeChannels: { set(channel: number): void; clear(channel: number): void };
  releaseChannel(channel: number): void;
  recvFrame(): false | { fields?: { headers?: Table } };
}

export function patch(model: ChannelModel): void {
  const connection = model.connection as unknown as Internals;
  writeOncePerTick(connection.stream);
  retireChannelNumbers(connection);
  keepLongHeaders(connection);
}

export interface BareChannel {
  sendMessage(fields: object, properties: object, content: Buffer): void;
}

/** Skips amqplib's copy of each message's options, and its own record of what is unconfirmed. */
export function bare(channel: ConfirmChannel): BareChannel {
  return channel.removeAllListeners("ack").removeAllListeners("nack") as unknown as BareChannel;
}

/** amqplib makes a system call for every frame. */
function writeOncePerTick(socket: Socket): void {
  const write = socket.write.bind(socket);
  const uncork = () => socket.uncork();
  socket.write = (chunk: Uint8Array) => {
    if (!socket.writableCorked) {
      socket.cork();
      process.nextTick(uncork);
    }
    return write(chunk);
  };
}

/**
 * amqplib reuses the number of a channel that the broker closed while frames of the old channel are
 * still queued. The broker answers the mixture by closing the whole connection.
 */
function retireChannelNumbers(connection: Internals): void {
  const release = connection.releaseChannel.bind(connection);
  connection.releaseChannel = (channel) => {
    connection.channels[channel].buffer.once("end", () => connection.freeChannels.clear(channel));
    release(channel);
    connection.freeChannels.set(channel);
  };
}

/** amqplib rounds 64-bit header values to numbers, so those are read again from the frame. */
function keepLongHeaders(connection: Internals): void {
  const receive = connection.recvFrame.bind(connection);
  connection.recvFrame = () => {
    const { bytes } = connection.unparsed;
    const frame = receive();
    const headers = frame ? frame.fields?.headers : undefined;
    for (const name in headers) {
      const rounded = headers[name];
      if (typeof rounded !== "number" || Math.abs(rounded) <= Number.MAX_SAFE_INTEGER) continue;
      const field = new TextEncoder().encode(` ${name}l`);
      field[0] = field.length - 2;
      const at = bytes.indexOf(field);
      if (at < 0 || at + field.length + 8 > bytes.length) continue;
      const value = bytes.readBigInt64BE(at + field.length);
      if (Number(value) === rounded) headers[name] = { "!": "long", value };
    }
    return frame;
  };
}
