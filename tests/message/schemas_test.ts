import assert from "node:assert/strict";
import * as v from "valibot";
import * as yup from "yup";
import { z } from "zod";
import { handle, json, mapBody } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import { all, bodies, collect, fill, gate, numbers } from "../support/helpers.ts";
import { rejects, takeFrom, until } from "../support/helpers.ts";

const USER = { id: 1, passwordHash: "secret", team: { name: "red", token: "secret" } };
const PUBLIC_USER = { id: 1, team: { name: "red" } };
const USER_SCHEMAS = {
  zod: z.object({ id: z.number(), team: z.object({ name: z.string() }) }),
  valibot: v.object({ id: v.number(), team: v.object({ name: v.string() }) }),
  Yup: yup.object({ id: yup.number(), team: yup.object({ name: yup.string() }).noUnknown() })
    .noUnknown(),
};

/** One queue, as seen through a schema and as it really is. */
function queueOf(bus, schema) {
  const name = unique("work");
  return [bus.queue(name, { codec: json(schema) }), bus.queue(name)];
}

for (const [library, schema] of Object.entries(USER_SCHEMAS)) {
  Deno.test(`what a ${library} schema strips is never sent`, async () => {
    await using bus = await open();
    const [users, raw] = queueOf(bus, schema);
    await users.publish(USER);
    await fill(users, [USER]);
    assert.deepEqual(bodies(await takeFrom(raw, 2)), [PUBLIC_USER, PUBLIC_USER]);
  });
}

Deno.test("what a target's schema strips is not sent by a relay either", async () => {
  await using bus = await open();
  const [users, raw] = queueOf(bus, USER_SCHEMAS.zod);
  const signups = bus.fanout(unique("signups"), { codec: json() });
  for (const operators of [[], [mapBody((user) => user)], [handle((m) => m.body)]]) {
    signups.consume(unique("relay")).pipe(...operators).subscribe(users.publisher());
  }
  await signups.publish(USER);
  assert.deepEqual(bodies(await takeFrom(raw, 3)), Array(3).fill(PUBLIC_USER));
});

const IN_CENTS = {
  zod: z.object({ amount: z.number().transform((cents) => cents / 100) }),
  valibot: v.object({ amount: v.pipe(v.number(), v.transform((cents) => cents / 100)) }),
};

for (const [library, schema] of Object.entries(IN_CENTS)) {
  Deno.test(`under a ${library} transform that divides, 12.5 arrives or is refused`, async () => {
    await using bus = await open();
    const [payments, raw] = queueOf(bus, schema);
    const refusal = await payments.publish({ amount: 12.5 }).then(() => {}, (error) => error);
    if (refusal) {
      assert.equal(refusal.code, "UNENCODABLE", refusal.stack);
      assert.match(refusal.message, /codec|transform/i);
    }
    await raw.publish({ amount: 300 });
    const expected = refusal ? [{ amount: 3 }] : [{ amount: 12.5 }, { amount: 3 }];
    assert.deepEqual(bodies(await takeFrom(payments, expected.length)), expected);
  });
}

Deno.test("an untouched message is forwarded as it came under a transform that divides", async () => {
  await using bus = await open();
  const codec = json(IN_CENTS.zod);
  const [from, to] = [bus.queue(unique("from"), { codec }), bus.queue(unique("to"), { codec })];
  await bus.queue(from.name).publish({ amount: 1250 });
  from.consume().subscribe(to.publisher());
  assert.deepEqual(bodies(await takeFrom(to, 1)), [{ amount: 12.5 }]);
});

const TIDYING = {
  zod: z.object({
    at: z.coerce.date(),
    due: z.iso.datetime().transform((iso) => new Date(iso)),
    plan: z.string().default("free"),
    name: z.string().trim(),
  }),
  Yup: yup.object({
    at: yup.date(),
    due: yup.date(),
    plan: yup.string().default("free"),
    name: yup.string().trim(),
  }),
};

for (const [library, schema] of Object.entries(TIDYING)) {
  Deno.test(`dates, defaults and trimming work under a ${library} schema`, async () => {
    await using bus = await open();
    const [users] = queueOf(bus, schema);
    const [at, due] = [new Date("2030-01-31T12:00:00.123Z"), new Date("2030-02-28T00:00:00Z")];
    await users.publish({ at, due, name: "  Ann " });
    assert.deepEqual(bodies(await takeFrom(users, 1)), [{ at, due, plan: "free", name: "Ann" }]);
  });
}

/** A Yup schema whose check of each even number takes longer than that of the next. */
const UNEVEN = yup.object({
  n: yup.number().required().test(async (n) => {
    if (n % 2 === 0) await new Promise((resolve) => setTimeout(resolve, 3));
    return true;
  }),
});
const ROWS = numbers(40).map((n) => ({ n }));

Deno.test("bodies under a Yup schema are published in order", async () => {
  await using bus = await open();
  const [rows, raw] = queueOf(bus, UNEVEN);
  await Promise.all(ROWS.map((row) => rows.publish(row)));
  await fill(rows, ROWS);
  assert.deepEqual(bodies(await takeFrom(raw, 80)), [...ROWS, ...ROWS]);
});

Deno.test("bodies under a Yup schema are consumed and heard in order", async () => {
  await using bus = await open();
  const rows = bus.fanout(unique("rows"), { codec: json(UNEVEN) });
  const consumed = collect(rows.consume(unique("q")).pipe(handle((m) => m.body)));
  const heard = all(rows.listen({ limit: 40 }));
  await fill(bus.fanout(rows.name), ROWS);
  await until(() => consumed.length + bus.stats().parked === 40);
  assert.deepEqual(consumed, ROWS);
  assert.deepEqual(bodies(await heard), ROWS);
});

Deno.test("a body that a Yup schema refuses fails alone, going out and coming in", async () => {
  await using bus = await open();
  const [rows, raw] = queueOf(bus, yup.object({ n: yup.number().min(0, "too small") }));
  await Promise.all([
    rows.publish({ n: 1 }),
    rejects(rows.publish({ n: -1 }), "UNENCODABLE", /too small/),
    rows.publish({ n: 2 }),
  ]);
  await fill(raw, [{ n: -2 }, { n: 3 }]);
  const got = collect(rows.consume().pipe(handle((m) => m.body.n)));
  await until(() => got.length === 3 && bus.stats().parked === 1);
  assert.deepEqual(got, [1, 2, 3]);
  assert.match((await rows.parked())[0].reason, /too small/);
});

Deno.test("parked messages are listed and unparked under a Yup schema", async () => {
  await using bus = await open();
  const [rows, raw] = queueOf(bus, UNEVEN);
  await fill(raw, [{ n: 0 }, { n: 1 }]);
  raw.consume({ limit: 2 }).subscribe((m) => m.park("failed"));
  await until(() => bus.stats().parked === 2);
  assert.deepEqual(bodies(await rows.parked()), [{ n: 0 }, { n: 1 }]);
  assert.equal(await rows.unpark({ where: (m) => m.body.n === 1 }), 1);
  assert.deepEqual(bodies(await takeFrom(rows, 1)), [{ n: 1 }]);
});

Deno.test("closing waits for a publish whose Yup schema is still checking it", async () => {
  await using bus = await open();
  await using reader = await open();
  const checked = gate();
  const [rows] = queueOf(bus, yup.object({ n: yup.number().test(() => checked) }));
  const done = Promise.all([rows.publish({ n: 1 }), bus.close()]);
  checked.open(true);
  await done;
  assert.deepEqual(bodies(await takeFrom(reader.queue(rows.name), 1)), [{ n: 1 }]);
});

const THROWING = z.object({
  currency: z.string().transform((code) => {
    throw new Error(`no rate for ${code}`);
  }),
});

Deno.test("a zod transform that throws refuses a publish with its own error", async () => {
  await using bus = await open();
  const [prices] = queueOf(bus, THROWING);
  await rejects(prices.publish({ currency: "XXX" }), "UNENCODABLE", /no rate for XXX/);
});

Deno.test("a zod transform that throws parks a message with its own error", async () => {
  await using bus = await open();
  const [prices, raw] = queueOf(bus, THROWING);
  await raw.publish({ currency: "XXX" });
  prices.consume().pipe(handle(() => {})).subscribe();
  await until(() => bus.stats().parked === 1);
  assert.match((await prices.parked())[0].reason, /no rate for XXX/);
});
