import { Buffer } from "node:buffer";

const PROTOCOL_HEADER = Buffer.from("AMQP\x00\x00\x09\x01", "latin1");
// A table field: the name with its length, then the tag of a string with a 32-bit length.
const VERSION_FIELD = Buffer.from("\x07versionS", "latin1");
const FRAME_OVERHEAD = 8;
const PATIENCE_MS = 2000;

/**
 * The version that the broker on a loopback port greets with, or `undefined` if none answers.
 * An open port alone proves nothing: Docker accepts connections before the broker is up.
 */
export async function probeVersion(port: number): Promise<string | undefined> {
  try {
    const greeting = await readGreeting(port);
    const field = greeting.indexOf(VERSION_FIELD);
    if (field < 0) return undefined;
    const start = field + VERSION_FIELD.length + 4;
    return greeting.toString("utf8", start, start + greeting.readUInt32BE(start - 4));
  } catch {
    return undefined;
  }
}

async function readGreeting(port: number): Promise<Buffer> {
  using socket = await Deno.connect({ hostname: "127.0.0.1", port });
  const deadline = setTimeout(() => socket.close(), PATIENCE_MS);
  try {
    await socket.write(PROTOCOL_HEADER);
    let received = Buffer.alloc(0);
    for await (const chunk of socket.readable) {
      received = Buffer.concat([received, chunk]);
      if (isWholeFrame(received)) break;
    }
    return received;
  } finally {
    clearTimeout(deadline);
  }
}

function isWholeFrame(bytes: Buffer): boolean {
  return bytes.length >= FRAME_OVERHEAD && bytes.length >= FRAME_OVERHEAD + bytes.readUInt32BE(3);
}
