// Imported by name, so that a test which fakes process.nextTick doesn't hold publishes back.
import { nextTick } from "node:process";
import type { Socket } from "node:net";
import { Writer } from "../message/bytes.ts";
import { type RawProperties, writeProperties } from "../message/properties.ts";
import type { Channel } from "./connection.ts";
import { BASIC, BODY_FRAME, FRAME_END, HEADER_FRAME, METHOD_FRAME } from "./internals.ts";
import { frameMaxOf, takeOver } from "./internals.ts";

const PUBLISH = 40;
/** What a frame takes beyond its payload. */
const FRAME_OVERHEAD = 8;
/** A body of this size goes to the socket without being copied. */
const LARGE = 16 * 1024;

export interface Publish {
  key: string;
  properties: RawProperties;
  content: Uint8Array;
}

/** Writes one channel's publishes, with their properties exact, in one system call for each tick. */
export class PublishWriter {
  #socket: Socket;
  #number: number;
  #maxPayload: number;
  #writer = new Writer();
  #closed = false;

  constructor(channel: Channel) {
    ({ socket: this.#socket, number: this.#number } = takeOver(channel));
    this.#maxPayload = frameMaxOf(channel) - FRAME_OVERHEAD;
    // Its number will be another channel's.
    channel.on("close", () => this.#closed = true);
  }

  /** Throws, and sends nothing, if the message fits no frame. */
  write(exchange: string, { key, properties, content }: Publish, mandatory: boolean): void {
    const writer = this.#writer;
    const start = writer.length;
    try {
      this.#frame(METHOD_FRAME, () => {
        writer.uint(2, BASIC).uint(2, PUBLISH).uint(2, 0);
        writer.shortText(exchange).shortText(key).uint(1, Number(mandatory));
      });
      this.#frame(HEADER_FRAME, () => {
        writeProperties(writer.uint(2, BASIC).uint(2, 0).uint64(content.length), properties);
      });
    } catch (error) {
      writer.length = start;
      throw error;
    }
    if (!this.#socket.writableCorked) {
      this.#socket.cork();
      nextTick(() => this.#socket.uncork());
    }
    if (start === 0) nextTick(() => this.#flush());
    for (let at = 0; at < content.length; at += this.#maxPayload) {
      const part = content.length > this.#maxPayload
        ? content.subarray(at, at + this.#maxPayload)
        : content;
      writer.uint(1, BODY_FRAME).uint(2, this.#number).uint(4, part.length);
      if (part.length < LARGE) writer.bytes(part);
      else this.#flush(part);
      writer.uint(1, FRAME_END);
    }
    // A frame must be whole before amqplib writes one of its own.
    if (content.length >= LARGE) this.#flush();
  }

  #frame(type: number, fill: () => void): void {
    const start = this.#writer.length;
    this.#writer.uint(1, type).uint(2, this.#number).block(fill).uint(1, FRAME_END);
    // The broker would answer by closing the connection.
    if (this.#writer.length - start - FRAME_OVERHEAD > this.#maxPayload) {
      throw new RangeError(
        `its headers take more than frame_max allows (${this.#maxPayload} bytes)`,
      );
    }
  }

  #flush(then?: Uint8Array): void {
    const written = this.#writer.take();
    if (this.#closed) return;
    if (written.length > 0) this.#socket.write(written);
    if (then) this.#socket.write(then);
  }
}
