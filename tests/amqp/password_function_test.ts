import assert from "node:assert/strict";
import { inspect } from "node:util";
import { connect } from "@warren/rx";
import { open, port, unique, url } from "../support/broker.ts";
import { bodies, rejects, takeFrom, until } from "../support/helpers.ts";
import { openBehindProxy } from "../support/patterns.ts";

async function assertWorks(bus) {
  const queue = bus.queue(unique("work"), { type: "classic" });
  await queue.publish("hello");
  assert.deepEqual(bodies(await takeFrom(queue, 1)), ["hello"]);
}

Deno.test("a password function overrides the URL's password, and may return a promise", async () => {
  for (const password of [() => "guest", () => Promise.resolve("guest")]) {
    await using bus = await open({ password }, `amqp://guest:stale@127.0.0.1:${port}`);
    await assertWorks(bus);
  }
});

Deno.test("a wrong password from a function is refused, and is not in the error", async () => {
  const error = await rejects(connect(url, { password: () => "hunter2" }), "LOGIN_REFUSED");
  assert.doesNotMatch(inspect(error, { depth: 20, showHidden: true }), /hunter2/);
});

Deno.test("connect() fails with the reason if its password function keeps throwing", async () => {
  const password = () => Promise.reject(new Error("the vault is sealed"));
  await assert.rejects(
    connect(url, { password, connectTimeout: 300 }),
    (error) => /the vault is sealed/.test(inspect(error, { depth: 20 })),
  );
});

Deno.test("connect() gives up at its timeout on a password function that never answers", async () => {
  const password = () => new Promise(() => {});
  await assert.rejects(connect(url, { password, connectTimeout: 300 }), { name: "WarrenError" });
});

Deno.test("the password is asked for again when either connection is cut", async () => {
  let asked = 0;
  await using bus = await openBehindProxy({ password: () => (asked++, "guest") });
  for (const role of ["consuming", "publishing"]) {
    const before = asked;
    await assertWorks(bus);
    assert.equal(asked, before);
    bus.proxy.cut(role);
    await until(() => asked > before && bus.state === "connected");
  }
  await assertWorks(bus);
});

const TROUBLES = {
  "throws": () => assert.fail("the vault is sealed"),
  "gives a wrong password": () => "stale",
};

for (const [trouble, troubled] of Object.entries(TROUBLES)) {
  Deno.test(`a bus keeps dialling while its password function ${trouble}`, async () => {
    let failures = 0;
    const password = () => failures-- > 0 ? troubled() : "guest";
    await using bus = await openBehindProxy({ password });
    failures = 2;
    bus.proxy.cut();
    await until(() => failures < 0 && bus.state === "connected");
    await assertWorks(bus);
  });
}
