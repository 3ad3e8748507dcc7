import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handle } from "@warren/rx";
import { open } from "../support/broker.ts";
import { observe, plainQueueOf } from "../support/fates.ts";
import { numbers, until } from "../support/helpers.ts";
import { privateBroker } from "../support/private_broker.ts";

const broker = await privateBroker();

Deno.test("under a short consumer timeout, a slow handler loses and repeats nothing", async () => {
  await broker.ctl(
    "eval",
    "application:set_env([{rabbit, [{consumer_timeout, 2000}, {channel_tick_interval, 100}]}]).",
  );
  await using bus = await open({}, broker.url);
  const [queue, started] = [await plainQueueOf(bus, numbers(300), broker.url), []];
  using _run = observe(queue.consume().pipe(handle((m) => sleep(100, void started.push(m.body)))));
  await until(() => bus.stats().acknowledged === 300 || bus.seen.length > 0, 90_000);
  assert.deepEqual(bus.seen.map((event) => event.message), []);
  assert.deepEqual([started, await queue.depth()], [numbers(300), 0]);
});
