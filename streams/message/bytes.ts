// Reads and writes AMQP's primitive types. All numbers are big-endian.
import { Buffer, isUtf8 } from "node:buffer";

/** The same memory, as a Buffer. */
export function asBuffer(data: Uint8Array): Buffer {
  return data instanceof Buffer ? data : Buffer.from(data.buffer, data.byteOffset, data.length);
}

/** A byte that isn't UTF-8 is read as this plus its value: a lone surrogate, which no text has. */
const ESCAPE = 0xdc00;

/** Reads UTF-8, so that `fromText` gives back the same bytes even if they weren't UTF-8. */
export function toText(data: Buffer, start = 0, end = data.length): string {
  const text = data.toString("utf8", start, end);
  if (!text.includes("\ufffd")) return text;
  let escaped = "";
  for (let at = start; at < end;) {
    const size = [1, 2, 3, 4].find((n) => at + n <= end && isUtf8(data.subarray(at, at + n)));
    escaped += size ? data.toString("utf8", at, at + size) : String.fromCharCode(ESCAPE + data[at]);
    at += size ?? 1;
  }
  return escaped;
}

export function fromText(text: string): Buffer {
  if (text.isWellFormed()) return Buffer.from(text);
  return Buffer.concat([...text].map((character) => {
    const byte = character.codePointAt(0)! - ESCAPE;
    return byte >= 0x80 && byte <= 0xff ? Buffer.of(byte) : Buffer.from(character);
  }));
}

/** Unlike Buffer's own method, it doesn't check its arguments, which would take longer than the reading. */
export function uint32At(data: Buffer, at: number): number {
  return (data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]) >>> 0;
}

/** A number if that is exact, and otherwise a bigint. */
export function int64At(data: Buffer, at: number): number | bigint {
  const value = (uint32At(data, at) | 0) * 2 ** 32 + uint32At(data, at + 4);
  return Number.isSafeInteger(value) ? value : data.readBigInt64BE(at);
}

export class Reader {
  constructor(readonly data: Buffer, public at = 0) {}

  get done(): boolean {
    return this.at >= this.data.length;
  }

  /** Moves past `size` bytes, and tells where they start. */
  skip(size: number): number {
    if (this.at + size > this.data.length) throw new RangeError("the properties are cut short");
    return (this.at += size) - size;
  }

  uint(size: number): number {
    let value = 0;
    for (let at = this.skip(size); at < this.at; at++) value = 256 * value + this.data[at];
    return value;
  }

  int64(): number | bigint {
    return int64At(this.data, this.skip(8));
  }

  shortText(): string {
    return toText(this.data, this.skip(this.uint(1)), this.at);
  }

  /** Bytes that follow their length. */
  block(): Buffer {
    const start = this.skip(this.uint(4));
    return this.data.subarray(start, this.at);
  }
}

export class Writer {
  /** How many bytes are written. Setting it lower takes back what came after. */
  length = 0;
  #data = Buffer.allocUnsafeSlow(256);

  uint(size: number, value: number): this {
    return this.overwrite(this.#reserve(size), size, value);
  }

  /** Writes a number of up to four bytes over what is at `at`. */
  overwrite(at: number, size: number, value: number): this {
    if (!(value >= 0 && value < 2 ** (8 * size))) throw new RangeError(`${value} is out of range`);
    for (let i = size - 1; i >= 0; i--, value >>>= 8) this.#data[at + i] = value;
    return this;
  }

  uint64(value: number | bigint): this {
    if (value >= 0 && value < 2 ** 32) return this.uint(4, 0).uint(4, Number(value));
    const at = this.#reserve(8);
    this.#data.writeBigUInt64BE(BigInt.asUintN(64, BigInt(value)), at);
    return this;
  }

  bytes(data: Uint8Array): this {
    const at = this.#reserve(data.length);
    this.#data.set(data, at);
    return this;
  }

  shortText(text: string, what = "a name"): this {
    const start = this.#reserve(1 + text.length);
    // Copying ASCII by hand is several times faster than calling the encoder.
    let i = 0;
    for (; i < text.length && text.charCodeAt(i) < 0x80; i++) {
      this.#data[start + 1 + i] = text.charCodeAt(i);
    }
    if (i < text.length) {
      this.length = start + 1;
      this.bytes(fromText(text));
    }
    const size = this.length - start - 1;
    if (size > 255) throw new RangeError(`${what} is longer than 255 bytes`);
    this.#data[start] = size;
    return this;
  }

  /** Writes whatever `fill` writes, after its length. */
  block(fill: () => unknown): this {
    const start = this.#reserve(4);
    fill();
    return this.overwrite(start, 4, this.length - start - 4);
  }

  /** Hands over a copy of what was written, and starts again. */
  take(): Buffer {
    const written = Buffer.from(this.#data.subarray(0, this.length));
    this.length = 0;
    return written;
  }

  #reserve(size: number): number {
    if (this.length + size > this.#data.length) {
      const larger = Buffer.allocUnsafeSlow(2 * (this.length + size));
      larger.set(this.#data.subarray(0, this.length));
      this.#data = larger;
    }
    return (this.length += size) - size;
  }
}
