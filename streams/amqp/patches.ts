// Everything that reaches into amqplib's internals, and the reason why its version range is narrow.
import { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import process from "node:process";
import type { Readable } from "node:stream";
import type { ChannelModel, ConfirmChannel } from "amqplib";
import type { Table } from "../headers.ts";

interface Internals {
  stream: Socket;
  frameMax: number;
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

export type Publish = (fields: object, properties: object, content: Buffer) => void;

const [BASIC_PUBLISH, BASIC_PROPERTIES] = [3932200, 60];
const BODY_FRAME = 3;
const FRAME_END = Buffer.from([206]);

/**
 * Publishes with amqplib's encoder, but straight to the socket. That skips its copies of the options
 * and of a large body, its queue of frames, and its own record of what is unconfirmed.
 */
export function directPublish(channel: ConfirmChannel): Publish {
  channel.removeAllListeners("ack").removeAllListeners("nack");
  const { connection, ch } = channel as unknown as { connection: Internals; ch: number };
  const socket = connection.stream;
  const encoder = Object.create(connection);
  encoder.channels = { [ch]: { buffer: socket } };
  encoder.sendContent = (_: number, body: Buffer) => {
    const most = connection.frameMax - 8;
    for (let start = 0; start < body.length; start += most) {
      const part = body.subarray(start, start + most);
      const head = Buffer.allocUnsafe(7);
      head.writeUInt32BE(part.length, head.writeUInt16BE(ch, head.writeUInt8(BODY_FRAME)));
      for (const chunk of [head, part, FRAME_END]) socket.write(chunk);
    }
  };
  return (fields, properties, content) =>
    encoder.sendMessage(ch, BASIC_PUBLISH, fields, BASIC_PROPERTIES, properties, content);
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
