import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { mergeMap } from "rxjs";
import { handle } from "@warren/rx";
import { open } from "../../support/broker.ts";
import { decided, fail, forever, observe, plainQueueOf, queueOf } from "../../support/fates.ts";
import { numbers, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { startProxy } from "../../support/proxy.ts";

const broker = await privateBroker();

/** Holds for the channels that are opened from now on, which check it ten times a second. */
function setConsumerTimeout(ms) {
  const settings = `{consumer_timeout, ${ms}}, {channel_tick_interval, 100}`;
  return broker.ctl("eval", `application:set_env([{rabbit, [${settings}]}]).`);
}

Deno.test("under a short consumer timeout, a slow handler loses and repeats nothing", async () => {
  await setConsumerTimeout(2000);
  await using bus = await open({}, broker.url);
  const [queue, started] = [await plainQueueOf(bus, numbers(300), broker.url), []];
  using _run = observe(queue.consume().pipe(handle((m) => sleep(100, void started.push(m.body)))));
  await until(() => bus.stats().acknowledged === 300 || bus.seen.length > 0, 90_000);
  assert.deepEqual(bus.seen.map((event) => event.message), []);
  assert.deepEqual([started, await queue.depth()], [numbers(300), 0]);
});

const PIPELINES = {
  "a handler": (source, job) => source.pipe(handle(job)),
  "a handler that has a free slot": (source, job) => source.pipe(handle(job, { concurrency: 4 })),
  "work that is acknowledged by hand": (source, job) =>
    source.pipe(mergeMap((m) => Promise.resolve(job(m)).then(() => m.ack()))),
};

for (const [name, pipeline] of Object.entries(PIPELINES)) {
  Deno.test(`a job that outlasts the consumer timeout in ${name} is parked, and no other`, async () => {
    await setConsumerTimeout(500);
    await using bus = await open({}, broker.url);
    const [queue, done] = [await queueOf(bus, ["long", 1, 2], {}), new Set()];
    let runs = 0;
    const job = (m) => m.body === "long" ? sleep(1200, runs++) : done.add(m.body);
    using _run = observe(pipeline(queue.consume(), job));
    await until(() => (bus.stats().parked > 0 && done.size === 2) || runs > 3);
    assert.ok(runs <= 3, `It ran ${runs} times`);
    const [{ body, reason }, ...others] = await queue.parked();
    assert.deepEqual([body, others], ["long", []]);
    assert.match(reason, /consumer timeout/);
  });
}

Deno.test("a hung handler whose own timeout is as long is parked by its third run", async () => {
  await setConsumerTimeout(500);
  await using bus = await open({ drainTimeout: 300 }, broker.url);
  const queue = await queueOf(bus, ["hangs"], {});
  let runs = 0;
  using _run = observe(
    queue.consume().pipe(handle(() => forever(runs++), { timeout: 450, backoff: 0 })),
  );
  await until(() => bus.stats().parked > 0 || runs > 3);
  assert.ok(runs <= 3, `It ran ${runs} times`);
  assert.match(bus.saw("parked")[0].reason, /consumer timeout/);
});

Deno.test("a consumer that the broker cancels, as 4.3 does at its timeout, counts too", async () => {
  await setConsumerTimeout(60_000);
  await using bus = await open({}, broker.url);
  const queue = await queueOf(bus, ["long"], {});
  let runs = 0;
  const job = (_m, { signal }) => sleep(60_000, runs++, { signal });
  using _run = observe(queue.consume({ prefetch: 1 }).pipe(handle(job)));
  for (const run of [1, 2]) {
    await until(() => runs === run);
    await broker.ctl(
      "eval",
      `[rabbit_channel:send_command(proplists:get_value(channel_pid, C), {'basic.cancel', <<"0000">>, true})
        || C <- rabbit_amqqueue:consumers_all(<<"/">>)].`,
    );
  }
  await until(() => bus.stats().parked > 0 || runs > 2);
  assert.match(bus.saw("parked")[0].reason, /consumer timeout/);
});

Deno.test("a handler that waits out an outage parks nothing at the consumer timeout", async () => {
  await setConsumerTimeout(300);
  await using bus = await open({}, broker.url);
  const queue = await queueOf(bus, ["patient"], {});
  let isDown = true;
  const options = { attempts: Infinity, backoff: () => 20 };
  using _run = observe(queue.consume().pipe(handle(() => isDown && fail("down"), options)));
  await until(() => bus.stats().received >= 4 || bus.stats().parked > 0);
  isDown = false;
  await decided(bus);
  assert.equal(bus.stats().parked, 0);
});

Deno.test("a job during which the connection is lost again and again is not parked", async () => {
  await setConsumerTimeout(60_000);
  await using proxy = await startProxy(broker.port), bus = await open({}, proxy.url);
  const queue = await queueOf(bus, ["healthy"], {});
  let runs = 0;
  const job = (_m, { signal }) => ++runs <= 4 && (proxy.cut(), sleep(60_000, 0, { signal }));
  using _run = observe(queue.consume().pipe(handle(job)));
  await decided(bus);
  assert.deepEqual([runs, bus.stats().parked], [5, 0]);
});
