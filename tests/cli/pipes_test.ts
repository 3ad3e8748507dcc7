import assert from "node:assert/strict";
import { open, unique } from "../support/broker.ts";
import { assertLeft, queueOf, remains } from "../support/fates.ts";
import { fill, numbers, until } from "../support/helpers.ts";
import { fails, lines, shell, succeeds } from "../support/scripts.ts";

Deno.test("taking a queue into a pipe is refused unless a flag says how many", async () => {
  await using bus = await open();
  const [queue, topic] = [await queueOf(bus, numbers(200)), unique("orders")];
  for (const flags of [`-q ${queue.name}`, `-q ${queue.name} -e ${topic} -k '#'`]) {
    const refused = shell(`sub ${flags} | head -50`).ended;
    const { out } = await fails(refused, /-n COUNT or --all.*--peek.*--exec/, 2);
    assert.equal(out, "");
  }
  assert.equal(await bus.topic(topic).exists(), false);
  await assertLeft(bus, queue, { queued: numbers(200) });
});

Deno.test("-n and --all take a queue into a pipe, and a file needs neither", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(5));
  const take = async (rest) =>
    lines((await succeeds(shell(`sub -q ${queue.name} --format body ${rest}`).ended)).out);
  assert.deepEqual(await take("-n 2 | cat"), ["0", "1"]);
  assert.deepEqual(await take("--all --idle-timeout 300ms | cat"), ["2", "3", "4"]);

  await queue.publish(5);
  const file = await Deno.makeTempFile();
  assert.deepEqual(await take(`--idle-timeout 300ms >${file}; cat ${file}; rm ${file}`), ["5"]);
  await assertLeft(bus, queue, {});
});

Deno.test("a write that fails leaves its messages in the queue, and the script says so", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, [0]);
  await using pipeline = shell(
    `sub -q ${queue.name} --all --format body | { head -1; exec <&-; echo gone; }`,
  );
  await until(() => pipeline.out.includes("gone"));
  await fill(queue, numbers(100, 1));
  await fails(pipeline.ended, /The reader went away\. Removed 1 message/);
  const left = await remains(queue, ({ queued }) => queued.length === 100);
  assert.deepEqual(left, { queued: numbers(100, 1), parked: [] });
});

Deno.test("a reader that leaves a look or a listener ends it quietly", async () => {
  await using bus = await open();
  const [queue, news] = [bus.queue(unique("jobs")), bus.fanout(unique("news"))];
  await fill(queue, numbers(20));
  await succeeds(shell(`sub -q ${queue.name} --peek | head -1`).ended);
  await using listener = shell(
    `sub -e ${news.name} --format body | { head -1; exec <&-; echo gone; }`,
  );
  await until(() => listener.err.includes("Waiting"));
  await news.publish(0);
  await until(() => listener.out.includes("gone"));
  await news.publish(1);
  assert.equal((await succeeds(listener.ended)).out, "0\ngone\n");
});
