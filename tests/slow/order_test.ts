import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handle } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import { all, fill, numbers, seededRandom, until } from "../support/helpers.ts";
import { ORDERED, outOfOrder } from "../support/ordered.ts";
import { privateBroker } from "../support/private_broker.ts";
import { pauseInTurn } from "../support/stalls.ts";

const broker = await privateBroker();
const SEED = Number(Deno.env.get("WARREN_TEST_SEED") ?? 1);

Deno.test("one message that takes 6 s changes nothing in the order", async () => {
  await using bus = await open({}, broker.url);
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(1000));
  const stop = new AbortController();
  let count = 0;
  const work = async ({ body }) => {
    if (body === 500) await sleep(6000);
    if (++count === 1000) stop.abort();
    return body;
  };
  const handled = await all(queue.consume({ signal: stop.signal }).pipe(handle(work)));
  assert.deepEqual(handled, numbers(1000));
});

/** Sends numbered messages in bursts of 1 to 1,500, and has a consumer of the given kind take them. */
async function drive(kind, random, { count, padding, workTime, pauses }) {
  await using bus = await open({}, broker.url), sender = await open({}, broker.url);
  const queue = bus.queue(unique("work"));
  const plan = numbers(count).map((n) => ({ n, time: workTime(), padding: padding(n) }));
  const stop = new AbortController();
  const seen = [];
  const work = ({ body: { n, time } }) => {
    if (seen.push(n) === count) stop.abort();
    if (time > 0) return sleep(time);
  };
  const consuming = kind.run(queue.consume({ signal: stop.signal }), work, (m) => m.body.n);
  await bus.ready();
  if (pauses) await pauseInTurn(broker, queue.name, pauses);
  while (plan.length > 0) {
    const burst = plan.splice(0, 1 + Math.floor(random() * 1500));
    const bodies = burst.values().map((it) => ({ ...it, padding: "x".repeat(it.padding) }));
    await fill(sender.queue(queue.name), bodies);
    await sleep(random() ** 2 * 600);
  }
  await consuming;
  await bus.close();
  assert.deepEqual(outOfOrder(seen, kind.laneOf), []);
  assert.deepEqual([seen.length, bus.stats().reconnects], [count, 0]);
  // A paused queue can give its counts before it has heard of the close. Once it has, anything that
  // was left unacknowledged is among its messages.
  await until(async () => (await sender.queue(queue.name).info()).consumers === 0);
  assert.deepEqual(await sender.queue(queue.name).info(), { messages: 0, consumers: 0, parked: 0 });
  await sender.queue(queue.name).delete();
}

for (const [i, [name, kind]] of Object.entries(ORDERED).entries()) {
  Deno.test(`${name}: 20,000 messages in bursts, a few of 2.6 s, keep their order`, async () => {
    const random = seededRandom(100 * SEED + i);
    const workTime = () => random() < 0.0002 ? 2600 : 0;
    await drive(kind, random, { count: 20_000, padding: () => 0, workTime });
  });

  Deno.test(`${name}: random sizes, times and pauses keep the order (seed ${SEED})`, async () => {
    const random = seededRandom(100 * SEED + 10 + i);
    const upTo = (most) => Math.floor(random() * most);
    // A run of large bodies after small ones overfills the window, which is then handed back.
    const firstLarge = 3000 + upTo(3000);
    const isLarge = (n) => n >= firstLarge && n < firstLarge + 150;
    await drive(kind, random, {
      count: 10_000,
      padding: (n) => isLarge(n) ? 2 ** 20 : random() < 0.01 ? upTo(100_000) : upTo(100),
      workTime: () => random() < 0.0005 ? upTo(2000) : random() < 0.02 ? upTo(20) : 0,
      pauses: numbers(20).map(() => [upTo(random() < 0.2 ? 600 : 80), 20 + upTo(600)]),
    });
  });
}
