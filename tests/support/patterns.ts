import { handle } from "@warren/rx";
import { open, port } from "./broker.ts";
import { startProxy } from "./proxy.ts";

/** A bus behind a proxy of its own, `bus.proxy`. Disposing of the bus disposes of both. */
export async function openBehindProxy(options = {}) {
  const proxy = await startProxy(port);
  const bus = await open(options, proxy.url);
  return Object.assign(bus, {
    proxy,
    async [Symbol.asyncDispose]() {
      await using _proxy = proxy;
      proxy.restore();
      await bus.close();
    },
  });
}

/** Answers each request of `source` with what `answer` returns, once it is subscribed. */
export function serve(bus, source, answer, options) {
  source.pipe(handle(answer, options)).subscribe(bus.replier());
  return bus.ready();
}

/** Handles `source`, and returns the array that gets each message with the time `at` it came. */
export function arrivals(source, then = (_message) => {}, options = {}) {
  const seen = [];
  source.pipe(handle((message) => {
    const { body, id, exchange, key, headers, properties } = message;
    seen.push(structuredClone({ body, id, exchange, key, headers, properties, at: Date.now() }));
    return then(message);
  }, options)).subscribe();
  return seen;
}

export function offsets(messages) {
  return messages.map((message) => message.offset);
}
