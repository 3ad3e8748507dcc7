import { start } from "./process.ts";
import { pythonWith, shownBy } from "./python.ts";

const { python, test } = pythonWith("pika");
export { test as pikaTest };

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
  return Object.assign(process, { shown: () => shownBy(process) });
}

/** Runs Python `code` to its end, as `startPika` does, and gives the values that it showed. */
export function runPika(url, code) {
  return startPika(url, code).shown();
}
