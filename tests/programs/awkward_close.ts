// Closes a bus under an awkward pipeline, and then has a second bus handle a message. Prints the
// first one's state and what the second acknowledged. It exits only if every socket is closed.
import { bufferTime, config, finalize, of } from "rxjs";
import { connect, handle } from "@warren/rx";

const [url, name, shape] = Deno.args;
const handled = Promise.withResolvers();
const count = (values) => (handled.resolve(), of(values.length));
const pipelines = {
  buffered: [bufferTime(20), handle(count)],
  hung: [handle((m) => (count([m]), new Promise(() => {})))],
  finalize: [
    handle((m) => count([m])),
    finalize(() => {
      throw new Error("finalize failed");
    }),
  ],
};

// The throw may come out by any of these ways, none of which should end the program.
const expected = (error) => /finalize failed/.test(error?.message) || console.error(error);
config.onUnhandledError = expected;
addEventListener("error", (event) => (event.preventDefault(), expected(event.error)));

const [bus, second] = [await connect(url, { drainTimeout: 1000 }), await connect(url)];
const news = bus.fanout(name);
news.listen().pipe(...pipelines[shape]).subscribe({ error: expected });
if (shape === "finalize") news.listen().pipe(pipelines.finalize[1]).subscribe({ error: expected });
await news.publish("news");
await handled.promise;
await bus.close().catch(expected);
console.log(bus.state);

const queue = second.queue(name, { type: "classic" });
await queue.publish("job");
await queue.consume({ limit: 1 }).pipe(handle((m) => of(m.body))).forEach(() => {});
await second.close();
console.log(`acknowledged ${second.stats().acknowledged}`);
