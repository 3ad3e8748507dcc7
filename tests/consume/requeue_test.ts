import assert from "node:assert/strict";
import { open, port, unique } from "../support/broker.ts";
import { bodies, depthBecomes, fill, numbers, sorted } from "../support/helpers.ts";
import { startWiretap } from "../support/wiretap.ts";

Deno.test("requeue() reaches the delivery limit by the method that RabbitMQ 4.3 counts", async () => {
  await using tap = await startWiretap(port);
  await using bus = await open({}, tap.url);
  const queue = bus.queue(unique("work"), { deliveryLimit: 3 });
  await fill(queue, numbers(5));
  let requeues = 0;
  queue.consume().subscribe((delivery) => {
    requeues++;
    delivery.requeue();
  });
  await depthBecomes(bus.queue(`${queue.name}.parked`), 5);
  // From 4.3, basic.nack returns a message without counting, and only basic.reject counts.
  assert.equal(tap.sentOf("basic.reject").length, requeues);
  assert.deepEqual(sorted(bodies(await queue.parked())), numbers(5));
});
