import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { connect, handle } from "@warren/rx";
import { open, otherClient, unique } from "../../support/broker.ts";
import { observe } from "../../support/fates.ts";
import { all, bodies, collect, numbers, rejects, takeFrom, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { olderThan } from "../../support/version.ts";

const FRAME_MAX = 8192;
const deniable = { ignore: olderThan("3.13") };

/** Each burst has its own user, since the broker counts a user's channels for a while after. */
const HASTY_USERS = numbers(12).map((n) => `hasty${n}`);

const broker = await privateBroker({
  config: [
    `frame_max = ${FRAME_MAX}`,
    "channel_max = 20",
    ...deniable.ignore ? [] : ["deprecated_features.permit.transient_nonexcl_queues = false"],
  ],
  users: [
    ...["frugal", ...HASTY_USERS].map((name) => ({ name, limits: { "max-channels": 10 } })),
    { name: "barred", limits: { "max-connections": 0 } },
  ],
  vhosts: [{ name: "full" }],
  parameters: [
    { vhost: "full", component: "vhost-limits", name: "limits", value: { "max-connections": 0 } },
  ],
});
// The broker otherwise looks for consumers that have timed out only once a minute.
await broker.ctl("eval", "application:set_env(rabbit, channel_tick_interval, 200).");

const login = (username) => ({ username, password: "secret" });

/** A bus whose disposal doesn't hide a test's own failure behind its unconfirmed publishes. */
async function openBus(options) {
  const bus = await open({ ...options, drainTimeout: 1000 }, broker.url);
  return Object.assign(bus, { [Symbol.asyncDispose]: () => bus.close().catch(() => {}) });
}

/** Gives the error of a request, which must come before the bus has lost many connections. */
async function refusalOf(bus, request) {
  const before = bus.saw("disconnected").length;
  let outcome;
  request.then(() => outcome = {}, (error) => outcome = { error });
  await until(() => outcome || bus.saw("disconnected").length > before + 3);
  assert.ok(outcome, "The bus reconnects again and again.");
  assert.equal(outcome.error?.name, "WarrenError", outcome.error?.stack ?? "It was not refused.");
  return outcome.error;
}

/** Starts a subscription of each kind, and gives a function that checks that both still work. */
async function bystanders(bus) {
  const news = bus.fanout(unique("news"));
  const heard = collect(news.listen());
  const handled = collect(news.consume(unique("audit")).pipe(handle((m) => m)));
  await bus.ready();
  return async () => {
    await until(() => bus.state === "connected");
    const lost = bus.saw("disconnected").length;
    await news.publish("next");
    await news.publish("end");
    await until(() => [heard, handled].every((got) => got.at(-1)?.body === "end"));
    assert.deepEqual([bodies(heard), bodies(handled)], [["next", "end"], ["next", "end"]]);
    assert.equal(bus.saw("disconnected").length, lost);
  };
}

const transientUses = {
  "a publish": (bus, name) => bus.queue(name, { durable: false }).publish("x"),
  "a subscription": (bus, name) => all(bus.queue(name, { durable: false }).consume()),
  "a binding": (bus, name) => bus.fanout(unique("news")).bind(name, { durable: false }),
};

for (const [use, request] of Object.entries(transientUses)) {
  Deno.test(`${use} that needs a denied non-durable queue fails alone`, deniable, async () => {
    await using bus = await openBus();
    const assertUnharmed = await bystanders(bus);
    const [name, innocent] = [unique("scratch"), bus.queue(unique("work"))];
    const refused = refusalOf(bus, request(bus, name));
    const meanwhile = innocent.publish("meanwhile").then(() => innocent.depth());
    meanwhile.catch(() => {});
    const { code, message } = await refused;
    assert.equal(code, "REJECTED");
    assert.ok(message.includes(name), message);
    assert.ok(await meanwhile >= 1);
    await assertUnharmed();
  });
}

Deno.test("a message whose headers exceed frame_max fails alone", async () => {
  await using bus = await openBus();
  const assertUnharmed = await bystanders(bus);
  const queue = bus.queue(unique("work"));
  await queue.publish(0);
  const headers = { note: "x".repeat(2 * FRAME_MAX) };
  const sent = [queue.publish(1), queue.publish("large", { headers }), queue.publish(2)];
  Promise.allSettled(sent);
  assert.match((await refusalOf(bus, sent[1])).code, /^(UNENCODABLE|REJECTED)$/);
  await Promise.all([sent[0], sent[2]]);
  await queue.publish("x".repeat(2 * FRAME_MAX), { headers: { note: "x".repeat(FRAME_MAX / 2) } });
  const got = bodies(await takeFrom(queue, await queue.depth()));
  assert.deepEqual([...new Set(got)], [0, 1, 2, "x".repeat(2 * FRAME_MAX)]);
  await assertUnharmed();
});

Deno.test("a binding whose headers exceed frame_max fails alone", async () => {
  await using bus = await openBus();
  const assertUnharmed = await bystanders(bus);
  const exchange = bus.exchange(unique("sorted"), { type: "headers" });
  const listening = all(exchange.listen({ headers: { note: "x".repeat(2 * FRAME_MAX) } }));
  assert.match((await refusalOf(bus, listening)).code, /^(UNENCODABLE|REJECTED)$/);
  await assertUnharmed();
});

Deno.test("a message with no room in its frame for the failure is kept, and harms no other", async () => {
  await using bus = await openBus();
  await using other = await otherClient(broker.url);
  const assertUnharmed = await bystanders(bus);
  const queue = bus.queue(unique("work"));
  await queue.publish("makes the queue");
  await other.purgeQueue(queue.name);
  const headers = { note: "x".repeat(FRAME_MAX - 400) };
  other.sendToQueue(queue.name, Buffer.from("crowded"), { headers });
  const worker = queue.consume().pipe(handle((m) => m.park("why ".repeat(250)))).subscribe();
  await until(() => bus.stats().parked + bus.saw("stalled").length || bus.saw("disconnected")[3]);
  assert.ok(bus.saw("disconnected").length <= 3, "The bus reconnects again and again.");
  await assertUnharmed();
  worker.unsubscribe();
  await until(async () => await queue.depth() + (await queue.parked()).length === 1);
});

const channelLimits = [["channel_max", 100, {}], ["a user's max-channels", 12, login("frugal")]];

for (const [limit, count, options] of channelLimits) {
  Deno.test(`listeners beyond ${limit} fail, and the others get each message once`, async () => {
    await using bus = await openBus(options);
    const news = bus.fanout(unique("news"));
    await news.publish("before");
    const listeners = [];
    for (const _ of numbers(count)) {
      listeners.push(observe(news.listen()));
      // The broker counts a user's channels late, so it may let a whole burst through.
      if (options.username) await bus.ready().catch(() => {});
    }
    const survivors = () => listeners.filter(({ error }) => !error);
    const allHeard = (body) => survivors().every(({ values }) => bodies(values).includes(body));
    // A refusal may cost the connection, but only once for each listener.
    const storm = () => bus.saw("disconnected").length > listeners.length;
    let sent = 0;
    const publishing = until(async () => {
      await news.publish(sent++);
      return sent > 1 && allHeard(sent - 2);
    });
    publishing.catch(() => {});
    await until(() => storm() || survivors().every(({ values }) => values.length > 0));
    assert.ok(!storm(), "The bus reconnects again and again.");
    await publishing;
    await news.publish("end");
    await until(() => allHeard("end"));

    const { length } = survivors();
    assert.ok(length >= 4 && length < listeners.length, `${length} listeners are left.`);
    for (const { values, error } of listeners) {
      if (error) assert.deepEqual([error.code, /channel/.test(error.message)], ["REJECTED", true]);
      else assert.deepEqual(bodies(values), [...new Set(bodies(values))]);
    }
  });
}

Deno.test("a burst beyond a user's max-channels spares those that fit, and those that ran", async () => {
  for (const username of HASTY_USERS) {
    await using bus = await openBus(login(username));
    const news = bus.fanout(unique("news"));
    const earlier = numbers(2).map(() => observe(news.listen()));
    await bus.ready();
    const burst = numbers(20).map(() => observe(news.listen()));
    await bus.ready().catch(() => {});
    const failed = burst.filter(({ error }) => error);
    assert.ok(failed.length <= 16, `${failed.length} of 20 failed.`);
    for (const { error } of failed) assert.match(error.message, /no more channels/);
    const hears = ({ values }) => values.length > 0;
    await until(async () => {
      await news.publish("hello");
      return earlier.every(hears) && burst.filter(hears).length >= 4;
    });
    assert.ok(bus.saw("disconnected").length <= 4, "The bus reconnects again and again.");
  }
});

for (const [whose, path, options] of [["a vhost", "/full", {}], ["a user", "", login("barred")]]) {
  Deno.test(`the connection limit of ${whose} is named as a possible cause`, async () => {
    await rejects(connect(broker.url + path, options), "VHOST_REFUSED", /connection limit/);
  });
}

Deno.test("a consumer timeout is named as one, and the subscription resumes", {
  ignore: olderThan("3.12"),
}, async () => {
  await using bus = await open({}, broker.url);
  const queue = bus.queue(unique("work"), { arguments: { "x-consumer-timeout": 500 } });
  await queue.publish("slow");
  const got = collect(queue.consume());
  await until(() => got.length === 2);
  got[1].ack();
  const [{ message }] = bus.saw("interrupted");
  assert.match(message, /timeout|timed out/i);
  assert.doesNotMatch(message, /deleted/);
  assert.deepEqual([got[1].body, got[1].redelivered, bus.saw("disconnected")], ["slow", true, []]);
});
