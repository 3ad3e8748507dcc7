import assert from "node:assert/strict";
import { EventEmitter, getEventListeners } from "node:events";
import process from "node:process";
import { isDeepStrictEqual } from "node:util";
import { firstValueFrom } from "rxjs";
import { connect, handle, handleBatch } from "@warren/rx";
import { fill, numbers, until } from "../support/helpers.ts";
import { liveBytes, mib } from "../support/memory.ts";
import { privateBroker } from "../support/private_broker.ts";
import { startProxy } from "../support/proxy.ts";

const broker = await privateBroker();

/** No API lists a process's listeners, so this notes whatever is given one, without keeping it. */
function watchListeners() {
  const [names, watched] = [new WeakMap(), new Set()];
  for (const [type, method] of [[EventTarget, "addEventListener"], [EventEmitter, "on"]]) {
    const add = type.prototype[method];
    type.prototype[method] = function (name, ...rest) {
      const target = this ?? globalThis;
      if (!names.has(target)) {
        names.set(target, new Set());
        watched.add(new WeakRef(target));
      }
      names.get(target).add(name);
      return add.call(this, name, ...rest);
    };
  }
  return function count() {
    let total = 0;
    for (const reference of watched) {
      const target = reference.deref();
      if (!target) watched.delete(reference);
      else for (const name of names.get(target)) total += getEventListeners(target, name).length;
    }
    return total;
  };
}

const countListeners = watchListeners();

async function census() {
  const counts = await broker.ctl(
    "eval",
    "[length(L) || L <- [rabbit_networking:connections(), rabbit_channel:list(), " +
      'rabbit_amqqueue:list(), rabbit_amqqueue:consumers_all(<<"/">>)]].',
  );
  const [connections, channels, queues, consumers] = JSON.parse(counts);
  await liveBytes();
  const timers = process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length;
  return { connections, channels, queues, consumers, timers, listeners: countListeners() };
}

/** The census once it has stopped changing. */
async function steadyCensus() {
  let last;
  return await until(async () => isDeepStrictEqual(last, last = await census()) && last);
}

Deno.test("1,000 subscriptions and 100 reconnects leave nothing behind", async () => {
  await using proxy = await startProxy(broker.port);
  const lifetime = new AbortController();
  const { signal } = lifetime;
  // A short connectTimeout, because the deadline of a finished request lives until it expires.
  await using bus = await connect(proxy.url, { signal, connectTimeout: 2000, heartbeat: 600_000 });
  bus.events.subscribe();
  const [news, work, steady] = [bus.fanout("news"), bus.queue("work"), bus.fanout("steady")];
  const lastHeard = {};
  steady.listen().subscribe((m) => lastHeard.temporary = m.body);
  steady.consume("steady").pipe(handle((m) => lastHeard.durable = m.body)).subscribe();

  const cycles = [
    async () => {
      const next = firstValueFrom(news.listen({ signal }));
      await news.publish("hello", { signal });
      await next;
    },
    async () => {
      const subscription = news.listen().pipe(handleBatch(() => {}, { size: 9 })).subscribe();
      await bus.ready();
      subscription.unsubscribe();
    },
    async () => {
      await fill(work, ["job"]);
      await firstValueFrom(work.consume({ signal }).pipe(handle(() => {})));
    },
    () => news.listen().subscribe().unsubscribe(),
  ];
  async function exercise(subscriptions, reconnects) {
    for (const n of numbers(subscriptions)) await cycles[n % cycles.length]();
    await until(() => bus.stats().subscriptions === 2);
    for (const _ of numbers(reconnects)) {
      const expected = bus.stats().reconnects + 1;
      proxy.cut();
      await until(() => bus.stats().reconnects === expected);
      await until(async () => {
        await steady.publish(expected);
        return lastHeard.temporary === expected && lastHeard.durable === expected;
      });
    }
  }

  // A first round makes what is made on first use, and lets the compiler settle.
  await exercise(100, 5);
  const [before, bytesBefore] = [await steadyCensus(), await liveBytes()];
  await exercise(1000, 100);
  const [after, bytesAfter] = [await steadyCensus(), await liveBytes()];
  console.log(`before: ${JSON.stringify(before)}, ${mib(bytesBefore)} live`);
  console.log(`after:  ${JSON.stringify(after)}, ${mib(bytesAfter)} live`);
  assert.ok(before.timers > 0 && before.listeners > 0, "the census must be able to see them");
  assert.deepEqual(after, before);
  assert.ok(bytesAfter - bytesBefore < 2_000_000);
});
