import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, numbers } from "../support/helpers.ts";
import { privateBroker } from "../support/private_broker.ts";

const broker = await privateBroker({});

/** Has a quorum queue stand still for most of the time, as it does on a slow disk. */
function stutter(name) {
  return broker.ctl(
    "eval",
    `Queue = whereis('%2F_${name}'),
     spawn(fun Again() ->
       sys:suspend(Queue), timer:sleep(60), sys:resume(Queue), timer:sleep(5), Again()
     end).`,
  );
}

Deno.test("order holds across resizes, although a busy queue falls silent now and then", async () => {
  await using bus = await open({}, broker.url), other = await otherClient(broker.url);
  const queue = bus.queue(unique("work"));
  await queue.publish("makes the queue");
  await other.purgeQueue(queue.name);
  await stutter(queue.name);
  for (const _ of numbers(3)) {
    const taken = all(queue.consume({ limit: 3000 }).pipe(handle((m) => m, { concurrency: 1000 })));
    for (const n of numbers(3000)) {
      other.sendToQueue(queue.name, Buffer.from(`${n}`), { contentType: "application/json" });
      if (n % 5 === 0) await sleep(1);
    }
    assert.equal(bodies(await taken).findIndex((body, i) => body !== i), -1);
  }
});
