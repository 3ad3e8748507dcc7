// Everything that reaches into amqplib's internals, and the reason why its version is pinned.
import type { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import type { Channel, ChannelModel } from "npm:amqplib@2.4.6";
import { Reader, uint32At } from "../message/bytes.ts";
import { readProperties } from "../message/properties.ts";
import type { RawMessage } from "../message/raw.ts";
import type { Verb } from "./ack_batcher.ts";

interface Internals {
  stream: Socket;
  frameMax: number;
  heartbeat: number;
  serverProperties: { version?: string };
  unparsed: { bytes: Buffer; keepOnly(rest: Buffer): void };
  channels: { channel?: ChannelInternals }[];
  recvFrame(): unknown;
}

export const METHOD_FRAME = 1;
export const HEADER_FRAME = 2;
export const BODY_FRAME = 3;
export const FRAME_END = 206;
export const BASIC = 60;
const BASIC_DELIVER = BASIC << 16 | 60;

export function socketOf(model: ChannelModel): Socket {
  return (model.connection as unknown as Internals).stream;
}

export function heartbeatOf(model: ChannelModel): number {
  return (model.connection as unknown as Internals).heartbeat;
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

const DECLARE = { Exchange: 40 << 16 | 10, Queue: 50 << 16 | 10 };

/** A passive declare with no answer. If `name` is missing, the channel's next request fails with 404. */
export function requireExisting(channel: Channel, kind: keyof typeof DECLARE, name: string): void {
  const fields = { queue: name, exchange: name, passive: true, nowait: true };
  (channel as unknown as ChannelInternals).sendImmediately(DECLARE[kind], fields);
}

const [QOS, QOS_OK, CONSUME, CANCEL] = [10, 11, 20, 30].map((method) => BASIC << 16 | method);
const [ACK, REJECT, NACK] = [80, 90, 120].map((method) => BASIC << 16 | method);
const SETTLE = { ack: ACK, nack: NACK, reject: REJECT, deadLetter: REJECT };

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
    this.#send(SETTLE[verb], { deliveryTag, multiple, requeue: verb !== "deadLetter" });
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

/** amqplib's decoding of properties loses types, digits and bytes, so Warren reads those frames. */
export function readDeliveries(model: ChannelModel): void {
  const connection = model.connection as unknown as Internals;
  const receive = connection.recvFrame.bind(connection);
  connection.recvFrame = () => {
    for (const { bytes } = connection.unparsed, reader = new Reader(bytes);;) {
      const start = reader.at;
      const channel = connection.channels[bytes[start + 1] << 8 | bytes[start + 2]]?.channel;
      const delivery = channel && readWholeDelivery(reader);
      if (delivery) {
        channel.dispatchMessage(delivery.fields, delivery);
        continue;
      }
      const end = frameEnd(bytes, start);
      const isHeader = end > 0 && bytes[start] === HEADER_FRAME;
      if (start > 0 || isHeader) {
        connection.unparsed.keepOnly(bytes.subarray(isHeader ? end : start));
      }
      if (!isHeader) return receive();
      const [size, fields] = [bodySize(bytes, start), readProperties(bytes, start + 19)];
      return { id: BASIC, channel: bytes.readUInt16BE(start + 1), size, fields };
    }
  };
}

/** Where the frame at `start` ends, or 0 if it isn't all there. */
function frameEnd(bytes: Buffer, start: number): number {
  const end = start + 7 < bytes.length ? start + 8 + uint32At(bytes, start + 3) : Infinity;
  return end <= bytes.length && bytes[end - 1] === FRAME_END ? end : 0;
}

function bodySize(bytes: Buffer, headerFrame: number): number {
  return uint32At(bytes, headerFrame + 11) * 2 ** 32 + uint32At(bytes, headerFrame + 15);
}

/** Most deliveries come as three frames in a row. Reading those in one pass spares amqplib's steps. */
function readWholeDelivery(reader: Reader): RawMessage | undefined {
  const { data, at } = reader;
  const header = data[at] === METHOD_FRAME ? frameEnd(data, at) : 0;
  if (!header || uint32At(data, at + 7) !== BASIC_DELIVER) return undefined;
  const body = data[header] === HEADER_FRAME ? frameEnd(data, header) : 0;
  const end = body && data[body] === BODY_FRAME ? frameEnd(data, body) : 0;
  if (!end || bodySize(data, header) !== end - body - 8) return undefined;
  reader.at = at + 11;
  const fields = {
    consumerTag: reader.shortText(),
    deliveryTag: Number(reader.int64()),
    redelivered: reader.uint(1) === 1,
    exchange: reader.shortText(),
    routingKey: reader.shortText(),
  };
  reader.at = end;
  const properties = readProperties(data, header + 19);
  return { fields, properties, content: data.subarray(body + 7, end - 1), decodedBytes: 0 };
}
