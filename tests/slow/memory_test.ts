import assert from "node:assert/strict";
import { open, unique, url } from "../support/broker.ts";
import { fill, until } from "../support/helpers.ts";
import { mib } from "../support/memory.ts";
import { program } from "../support/process.ts";

const HANDLED = 100_000;

/** Has a consume and a listen process each take the same number of messages from a backlog. */
async function behindBacklog(size) {
  await using bus = await open();
  const topic = bus.topic(unique("backlog"));
  await using consume = program("backlog", url, topic.name, "consume", HANDLED);
  await using listen = program("backlog", url, topic.name, "listen", HANDLED);
  await until(() => consume.out.includes("ready") && listen.out.includes("ready"));
  const backlog = function* () {
    for (let n = 0; n < size; n++) yield { n, padding: "x".repeat(80) };
  };
  const totals = await fill(topic, backlog(), { key: ({ n }) => n % 2 ? "odd" : "even" });
  assert.deepEqual(totals, { published: size, unrouted: 0 });

  const figures = {};
  for (const [style, subscriber] of Object.entries({ consume, listen })) {
    const { code, out, err } = await subscriber.kill("SIGUSR2");
    assert.equal(code, 0, err);
    figures[style] = JSON.parse(out.replace("ready", ""));
  }
  await bus.queue(topic.name).delete();
  return figures;
}

Deno.test("behind a slow handle, a backlog of 1,000,000 takes no more memory than 100,000", async () => {
  const [small, large] = [await behindBacklog(100_000), await behindBacklog(1_000_000)];
  for (const [style, windows] of [["consume", 1], ["listen", 2]]) {
    const [{ peak: low }, { peak: high, mostAhead }] = [small[style], large[style]];
    console.log(`${style}: peak ${mib(low)} and ${mib(high)}; at most ${mostAhead} messages held`);
    assert.ok(high <= low * 1.2);
    // While a window is resized, the old consumer's messages come on top of the new one's.
    assert.ok(mostAhead <= windows * 2 * 4096);
  }
});

Deno.test("pull of an endless generator into a publisher has flat memory", async () => {
  await using publisher = program("endless", url, unique("sink"), 100_000, 5);
  const { code, out, err } = await publisher.ended;
  assert.equal(code, 0, err);
  const samples = out.trim().split("\n").map((line) => JSON.parse(line));
  samples.forEach(({ live, rss }, n) =>
    console.log(`after ${n + 1}00,000: ${mib(live)} live, ${mib(rss)} resident`)
  );
  // Even a leak of one pointer for each message would come to more than this.
  assert.ok(samples[4].live - samples[0].live < 1_500_000);
  assert.ok(samples[4].rss <= samples[1].rss * 1.2);
});
