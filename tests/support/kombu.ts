import { start } from "./process.ts";
import { pythonWith, shownBy } from "./python.ts";

const { python, test } = pythonWith("kombu");
export { test as kombuTest };

/**
 * Runs Python `code`, and gives the values that it passed to `show`. `send(queue, body, **options)`
 * publishes, and `take(queue, count)` gives kombu's messages. The queues must exist.
 */
export function runKombu(url, code) {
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
  return shownBy(start(python, ["-c", script], { input: code }));
}
