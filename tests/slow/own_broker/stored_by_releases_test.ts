// The files in fixtures/ are what each release wrote, so they must never be regenerated: the
// broker's definitions, parked and delayed messages, a recording, and what its replay sent.
// Messages are in the terms of support/wire.ts.
import assert from "node:assert/strict";
import { handle, json } from "@warren/rx";
import { open, otherClient } from "../../support/broker.ts";
import { fail } from "../../support/fates.ts";
import { all, bodies, takeFrom, until } from "../../support/helpers.ts";
import { assertCopy } from "../../support/journeys.ts";
import { arrivals } from "../../support/patterns.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { publish, succeeds } from "../../support/scripts.ts";
import { wireClient } from "../../support/wire_client.ts";

for (const version of ["0.2.0", "0.3.0"]) {
  const read = (name) =>
    Deno.readTextFileSync(new URL(`../../fixtures/${version}/${name}`, import.meta.url));
  const fixture = (name) =>
    JSON.parse(read(name), (key, value) => key === "timestamp" ? BigInt(value) : value);

  const topology = fixture("definitions.json");
  const { url } = await privateBroker({ topology });

  const delayAsOldVersion = async () => {
    await using wire = await wireClient(url);
    for (const { key, message } of fixture("delayed.json")) {
      await wire.publish("warren.delay.2097152", key, [message]);
    }
  };

  const summary = (messages) =>
    messages.map(({ body, exchange, key }) => [body, exchange, key]).sort();

  for (const alongside of [false, true]) {
    const when = alongside ? "beside this version's own" : "before this version has delayed any";

    Deno.test(`messages that ${version} delayed arrive once, ${when}`, async () => {
      await using bus = await open({}, url);
      const [jobs, users] = [bus.queue("jobs"), bus.topic("users")];
      const got = [arrivals(jobs.consume()), arrivals(users.consume("emails", { keys: "user.*" }))];
      const delayOwn = (body, delay) =>
        Promise.all([jobs, users].map((to) => to.publish(body, { key: "user.own", delay })));
      if (alongside) await delayOwn("beside", 2000);
      await delayAsOldVersion();
      await until(() => got.flat().length >= (alongside ? 5 : 3));
      // Any second copy would come ahead of these.
      await delayOwn("last", 1000);
      await until(() => got.every((it) => it.at(-1).body === "last"));
      assert.equal(got.flat().length, alongside ? 7 : 5);
      assert.deepEqual(summary(got.flat().filter((m) => m.key !== "user.own")), [
        ["retried", "users", "user.failed"],
        ["to a queue", "", "jobs"],
        ["to an exchange", "users", "user.reminded"],
      ]);
    });
  }

  Deno.test(`a message that ${version} postponed keeps its round`, async () => {
    await using bus = await open({}, url), wire = await wireClient(url);
    const { key, message } = fixture("delayed.json").at(-1);
    await wire.publish("warren.delay.2097152", key, [message]);
    const emails = bus.queue("emails");
    await all(
      emails.consume({ limit: 1 }).pipe(handle(() => fail("again"), { retryLater: [2000] })),
    );
    await until(() => bus.stats().parked === 1);
    assert.equal(await emails.discard(), 1);
  });

  Deno.test(`messages that ${version} parked are listed, and unparked whole`, async () => {
    await using bus = await open({}, url), wire = await wireClient(url);
    const [emails, parked] = [bus.queue("emails", { codec: json() }), fixture("parked.json")];
    await wire.publish("", "emails.parked", parked);
    const listed = await emails.parked();
    assert.deepEqual(listed.map(({ id, exchange, key }) => [id, exchange, key]), [
      ["failed", "users", "user.registered"],
      ["undecodable", "users", "user.invited"],
    ]);
    const [{ body, reason, stack, failedAt }] = listed;
    assert.deepEqual([body, reason], [{ email: "new@example.com" }, "mailbox is full"]);
    assert.ok(stack.includes("mail.ts") && failedAt instanceof Date);
    assert.equal(await emails.unpark(), 2);
    for (const [n, copy] of (await wire.take("emails", 2)).entries()) assertCopy(copy, parked[n]);
  });

  Deno.test(`a recording of ${version} replays as the bytes that ${version} sent`, async () => {
    await using wire = await wireClient(url);
    const flags = ["--url", url, "-e", "users", "--format", "json"];
    await succeeds(publish(flags, read("recording.jsonl")));
    const expected = fixture("replayed.json");
    const copies = await wire.take("emails", expected.length);
    expected.forEach((message, n) => assertCopy(copies[n], message));
  });

  Deno.test(`the queues that ${version} declared are used as they are, and it can declare them again`, async () => {
    await using bus = await open({}, url), other = await otherClient(url);
    await bus.topic("users").bind("capped", { keys: "capped", arguments: { "x-max-length": 2 } });
    await bus.stream("audit", { maxAge: 86_400_000 }).publish("hello");
    const settings = {
      capped: {},
      limited: { deliveryLimit: 5, singleActive: true },
      plain: { plain: true },
      classic: { type: "classic" },
    };
    for (const [name, options] of Object.entries(settings)) {
      await bus.queue(name, options).publish("hello");
      assert.deepEqual(bodies(await takeFrom(bus.queue(name, options), 1)), ["hello"]);
    }
    for (const { name, durable, arguments: args } of topology.queues) {
      await other.assertQueue(name, { durable, arguments: args });
    }
  });
}
