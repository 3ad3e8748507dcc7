// Publishes an endless generator, and prints its memory as JSON after each `step` messages.
import { connect, pull } from "@warren/rx";
import { liveBytes } from "../support/memory.ts";
import { until } from "../support/helpers.ts";

const [url, exchange, step, steps] = Deno.args;
await using bus = await connect(url);
const endless = function* () {
  for (let n = 0;; n++) yield { n, padding: "x".repeat(80) };
};
pull(endless()).subscribe(bus.fanout(exchange).publisher());
for (let n = 1; n <= Number(steps); n++) {
  await until(() => bus.stats().published >= n * Number(step), 300_000);
  console.log(JSON.stringify({ live: await liveBytes(), rss: Deno.memoryUsage().rss }));
}
