import assert from "node:assert/strict";
import { start } from "./process.ts";

const PYTHONS = [Deno.env.get("WARREN_PYTHON"), "python3", "/usr/bin/python3"].filter(Boolean);
const MISSING = "no Python has kombu: run `pip install kombu`, or set WARREN_PYTHON";

const python = PYTHONS.find((command) => {
  try {
    return new Deno.Command(command, { args: ["-c", "import kombu"] }).outputSync().success;
  } catch {
    return false;
  }
});

/** `Deno.test` for a test that needs kombu. Without it, the test is skipped or, in CI, fails. */
export function kombuTest(name, fn) {
  if (python) Deno.test(name, fn);
  else if (Deno.env.get("CI")) Deno.test(name, () => assert.fail(MISSING));
  else Deno.test.ignore(`${name} (${MISSING})`, fn);
}

/**
 * Runs Python `code`, and gives the values that it passed to `show`. `send(queue, body, **options)`
 * publishes, and `take(queue, count)` gives kombu's messages. The queues must exist.
 */
export async function runKombu(url, code) {
  const script = `
import json, sys, kombu
connection = kombu.Connection("${url}", transport_options={"confirm_publish": True})
def show(value):
    print(json.dumps(value))
def send(queue, body, **options):
    connection.Producer().publish(body, routing_key=queue, **options)
def take(queue, count):
    messages = []
    with connection.Consumer(kombu.Queue(queue, no_declare=True), on_message=messages.append):
        while len(messages) < count:
            connection.drain_events(timeout=30)
    for message in messages:
        message.ack()
    return messages
exec(sys.stdin.buffer.read().decode())
connection.release()
`;
  const { code: status, out, err } = await start(python, ["-c", script], { input: code }).ended;
  assert.equal(status, 0, err);
  return out.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}
