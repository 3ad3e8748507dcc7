import assert from "node:assert/strict";
import { start } from "./process.ts";

const PYTHONS = [Deno.env.get("WARREN_PYTHON"), "python3", "/usr/bin/python3"].filter(Boolean);
const MISSING = "no Python has pika: run `pip install pika`, or set WARREN_PYTHON";

const python = PYTHONS.find((command) => {
  try {
    return new Deno.Command(command, { args: ["-c", "import pika"] }).outputSync().success;
  } catch {
    return false;
  }
});

/** `Deno.test` for a test that needs pika. Without it, the test is skipped or, in CI, fails. */
export function pikaTest(name, fn) {
  if (python) Deno.test(name, fn);
  else if (Deno.env.get("CI")) Deno.test(name, () => assert.fail(MISSING));
  else Deno.test.ignore(`${name} (${MISSING})`, fn);
}

/**
 * Starts Python `code`, which may be indented, with `pika`, `json` and an open `channel` in scope.
 * `show(value)` prints a line of JSON, and `take(queue, count)` gives (method, properties, body)s.
 */
export function startPika(url, code) {
  const { hostname, port } = new URL(url);
  const script = `
import itertools, json, sys, textwrap, pika
connection = pika.BlockingConnection(pika.ConnectionParameters("${hostname}", ${port || 5672}))
channel = connection.channel()
channel.confirm_delivery()
def show(value):
    print(json.dumps(value))
def take(queue, count):
    for delivery in itertools.islice(channel.consume(queue, inactivity_timeout=30), count):
        channel.basic_ack(delivery[0].delivery_tag)
        yield delivery
    channel.cancel()
exec(textwrap.dedent(sys.stdin.buffer.read().decode()))
connection.close()
`;
  const process = start(python, ["-u", "-c", script], { input: code });
  return Object.assign(process, {
    /** Waits for it to succeed, and gives the values that it showed. */
    async shown() {
      const { code, out, err } = await process.ended;
      assert.equal(code, 0, err);
      return out.split("\n").filter(Boolean).map((line) => JSON.parse(line));
    },
  });
}

/** Runs Python `code` to its end, as `startPika` does, and gives the values that it showed. */
export function runPika(url, code) {
  return startPika(url, code).shown();
}
