// Everything that reaches into amqplib's internals, and the reason why its version is pinned.
import type { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import type { Channel, ChannelModel } from "npm:amqplib@2.4.4";
import { Reader } from "../message/bytes.ts";
import { readProperties } from "../message/properties.ts";
import type { RawMessage } from "../message/raw.ts";
import type { Verb } from "./ack_batcher.ts";

interface Internals {
  stream: Socket;
  frameMax: number;
  serverProperties: { version?: string };
  unparsed: { bytes: Buffer; keepOnly(rest: Buffer): void };
  channels: { buffer: Readable }[];
  freeChannels: { set(channel: number): void; clear(channel: number): void };
  releaseChannel(channel: number): void;
  recvFrame(): unknown;
}

export const METHOD_FRAME = 1;
export const HEADER_FRAME = 2;
export const BODY_FRAME = 3;
export const FRAME_END = 206;
export const BASIC = 60;
const BASIC_DELIVER = BASIC << 16 | 60;

export function patch(model: ChannelModel): void {
  const connection = model.connection as unknown as Internals;
  retireChannelNumbers(connection);
  readDeliveries(connection);
}

export function socketOf(model: ChannelModel): Socket {
  return (model.connection as unknown as Internals).stream;
}

export function serverVersion(model: ChannelModel): number[] {
  const { version = "" } = (model.connection as unknown as Internals).serverProperties;
  return version.split(".").map((part) => parseInt(part));
}

export function frameMaxOf(channel: Channel): number {
  return (channel as unknown as { connection: Internals }).connection.frameMax;
}

/** What it takes to write a channel's frames, and keep its confirms, without amqplib. */
export function takeOver(channel: Channel): { socket: Socket; number: number } {
  channel.removeAllListeners("ack").removeAllListeners("nack");
  const { connection, ch } = channel as unknown as { connection: Internals; ch: number };
  return { socket: connection.stream, number: ch };
}

const [QOS, QOS_OK, CONSUME, CANCEL] = [10, 11, 20, 30].map((method) => BASIC << 16 | method);
const SETTLE = { ack: BASIC << 16 | 80, reject: BASIC << 16 | 90, return: BASIC << 16 | 120 };

interface ChannelInternals {
  sendImmediately(method: number, fields: object): void;
  acceptReply(frame: { id: number }): void;
  dispatchMessage(fields: unknown, message: RawMessage | null): void;
}

/**
 * Starts and cancels a channel's consumer, and settles its deliveries. amqplib waits for each answer
 * before it sends the next request. These go out at once, and the broker carries them out in order.
 */
export class ConsumerCommands {
  #channel: ChannelInternals;
  #consumers = 0;
  #consumerTag: string | undefined;
  #awaitingAnswer: ((answered: boolean) => void)[] = [];

  /** `receive` gets each delivery, and `null` if the broker cancels the consumer. */
  constructor(channel: Channel, receive: (raw: RawMessage | null) => void) {
    this.#channel = channel as unknown as ChannelInternals;
    this.#channel.dispatchMessage = (_fields, message) => receive(message);
    const acceptReply = this.#channel.acceptReply.bind(channel);
    this.#channel.acceptReply = (frame) => {
      if (frame.id === QOS_OK) this.#awaitingAnswer.shift()?.(true);
      else acceptReply(frame);
    };
    channel.on("close", () => this.#awaitingAnswer.splice(0).forEach((resolve) => resolve(false)));
  }

  /** Starts a consumer and then cancels the last, so that an auto-delete queue is never without one. */
  replace(queue: string, prefetch: number, args: object): Promise<boolean> {
    const answer = this.answered(prefetch);
    // A quorum queue requeues several consumers' messages in the order of their tags.
    const consumerTag = (this.#consumers++).toString(36).padStart(4, "0");
    this.#send(CONSUME, { queue, consumerTag, nowait: true, arguments: args });
    this.cancel();
    this.#consumerTag = consumerTag;
    return answer;
  }

  cancel(): void {
    if (this.#consumerTag) this.#send(CANCEL, { consumerTag: this.#consumerTag, nowait: true });
    this.#consumerTag = undefined;
  }

  settle(deliveryTag: number, verb: Verb, multiple: boolean): void {
    this.#send(SETTLE[verb], { deliveryTag, multiple, requeue: true });
  }

  /** Resolves with true when the broker has carried out all so far, and false if the channel closes. */
  answered(prefetchCount = 1): Promise<boolean> {
    return new Promise((resolve) => {
      if (this.#send(QOS, { prefetchCount })) this.#awaitingAnswer.push(resolve);
      else resolve(false);
    });
  }

  #send(method: number, fields: object): boolean {
    try {
      this.#channel.sendImmediately(method, fields);
      return true;
    } catch {
      // The channel is closing, and the broker will requeue its deliveries.
      return false;
    }
  }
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

/**
 * amqplib's decoding of properties loses types, digits and bytes, so Warren reads those frames.
 * It reads the other two frames of a delivery in the same pass, which spares copies of the buffer.
 */
function readDeliveries(connection: Internals): void {
  const receive = connection.recvFrame.bind(connection);
  /** How many of the unparsed bytes have been read here. */
  let start = 0;
  connection.recvFrame = () => {
    const { bytes } = connection.unparsed;
    const end = bytes.length > start + 7 ? start + bytes.readUInt32BE(start + 3) + 8 : Infinity;
    const frame = end <= bytes.length && bytes[end - 1] === FRAME_END &&
      readFrame(bytes, start, end);
    if (frame) {
      start = end;
      return frame;
    }
    if (start > 0) connection.unparsed.keepOnly(bytes.subarray(start));
    start = 0;
    return receive();
  };
}

/** Gives the frame in amqplib's form, or nothing if it is amqplib's to read. */
function readFrame(bytes: Buffer, start: number, end: number): object | undefined {
  const [type, channel, payload] = [bytes[start], bytes.readUInt16BE(start + 1), start + 7];
  if (type === BODY_FRAME) return { channel, content: bytes.subarray(payload, end - 1) };
  if (type === HEADER_FRAME) {
    const size = bytes.readUIntBE(payload + 6, 6);
    return { id: BASIC, channel, size, fields: readProperties(bytes, payload + 12) };
  }
  if (type !== METHOD_FRAME || bytes.readUInt32BE(payload) !== BASIC_DELIVER) return undefined;
  const reader = new Reader(bytes, payload + 4);
  const fields = {
    consumerTag: reader.shortText(),
    deliveryTag: reader.int64(),
    redelivered: reader.uint(1) === 1,
    exchange: reader.shortText(),
    routingKey: reader.shortText(),
  };
  return { id: BASIC_DELIVER, channel, fields };
}
