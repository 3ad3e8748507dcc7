import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { handle } from "@warren/rx";
import { open, otherClient, unique, url } from "../support/broker.ts";
import { bodies, depthBecomes, fill, numbers, takeFrom, until } from "../support/helpers.ts";
import { start } from "../support/process.ts";
import { fillForeign } from "../support/queues.ts";
import { fails, follow, lines, publish, shell, subscribe } from "../support/scripts.ts";
import { subscriber, succeeds } from "../support/scripts.ts";

Deno.test("--exec gives the body on stdin and the rest in the environment, all as text", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  const odd = `$(echo ran) 'a" ; \`echo ran\``;
  await queue.publish(odd, { key: odd, id: odd, headers: { n: 1, odd } });
  await queue.publish("x".repeat(1 << 20));
  const show = `printf '%s\\n' "$(cat)" "$WARREN_KEY" "$WARREN_ID" "$WARREN_HEADERS" $#`;
  const { out } = await succeeds(subscribe(["-q", queue.name, "-n", 1, "--exec", show]));
  const [body, key, id, headers, count] = lines(out);
  assert.deepEqual([body, key, id, JSON.parse(headers).odd, count], [odd, odd, odd, odd, "0"]);
  await succeeds(subscribe(["-q", queue.name, "-n", 1, "--exec", "true"]));
  assert.deepEqual(await queue.info(), { messages: 0, consumers: 0, parked: 0 });
});

Deno.test("a command that fails is retried, then parked, and the warning's command lists it", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("it's $(jobs)"));
  for (const id of ["never", "2", "1"]) await queue.publish(id, { id });
  const job = `[ "$(cat)" = $WARREN_ATTEMPT ] || { echo "no $WARREN_ID" >&2; exit 3; }`;
  const args = ["-q", queue.name, "--exec", job, "-n", 3];
  const { err } = await succeeds(subscribe(args));
  assert.equal(lines(err).filter((line) => line === "no never").length, 3);
  assert.match(lines(err).at(-1), /Removed 2 messages .*, and parked 1\./);
  assert.deepEqual(lines((await follow(err, /Parked message/)).out), [
    ` [p] never (The command exited with code 3: no never) ${queue.name}: never`,
  ]);
});

Deno.test("the parked queue that a failure gives someone else's queue is announced", async () => {
  await using other = await otherClient();
  const name = unique("theirs");
  await fillForeign(other, name, [1]);
  const { err } = await succeeds(subscribe(["-q", name, "-n", 1, "--exec", "false"]));
  assert.ok(err.includes(`Created queue "${name}.parked"`), err);
});

Deno.test("a command that can't run at all ends the script, and parks nothing", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  await fill(queue, numbers(3));
  const args = ["--url", url, "-q", queue.name, "--exec"];
  await fails(subscribe([...args, "./no-such-job"]), /code 127.*not found/);
  await fails(subscribe([...args, "if ("]), /--exec is wrong/, 2);
  const unpermitted = start(Deno.execPath(), ["run", "-N", "subscriber.ts", ...args, "true"]);
  await fails(unpermitted.ended, /--allow-run/);
  await depthBecomes(queue, 3);
  assert.deepEqual(await queue.parked(), []);
});

Deno.test("SIGTERM lets the running command finish, and leaves the other messages", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  await fill(queue, numbers(3));
  const slow = "kill -TERM $PPID; sleep 1; cat";
  assert.equal((await succeeds(subscribe(["-q", queue.name, "--exec", slow]))).out, "0");
  assert.deepEqual(bodies(await takeFrom(queue, 2)), [1, 2]);
});

Deno.test("--rate sends no faster than it is told", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  const startedAt = performance.now();
  await succeeds(publish(["-q", queue.name, "--rate", "20/s"], numbers(31).join("\n")));
  assert.ok(performance.now() - startedAt >= 1500);
  assert.deepEqual(bodies(await takeFrom(queue, 31)).map(Number), numbers(31));
});

Deno.test("--delay leaves the message with the broker, which delivers it later", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  const startedAt = Date.now();
  await succeeds(publish(["-q", queue.name, "--delay", "3s", "later"]));
  const [{ body, receivedAt }] = await takeFrom(queue, 1);
  assert.ok(body === "later" && receivedAt - startedAt >= 3000);
});

Deno.test("--request prints each reply, and fails where none can come", async () => {
  await using bus = await open();
  const [queue, silent] = [bus.queue(unique("double")), bus.queue(unique("silent"))];
  queue.consume().pipe(handle((m) => 2 * m.body)).subscribe(bus.replier());
  await Promise.all([bus.ready(), silent.publish("first")]);
  assert.equal((await succeeds(publish(["-q", queue.name, "--request", "21"]))).out, "42\n");
  assert.equal((await succeeds(publish(["-q", queue.name, "--request"], "1\n2\n"))).out, "2\n4\n");
  await fails(publish(["-q", silent.name, "--request", "--timeout", "200ms", "1"]), /No reply/);
  const missing = bus.queue(unique("typo"));
  await fails(publish(["-q", missing.name, "--request", "1"]), /queue/);
  assert.equal(await missing.exists(), false);
});

Deno.test("--stream reads from --since, or else what comes next, and takes nothing", async () => {
  await using bus = await open();
  const stream = bus.stream(unique("audit"));
  await stream.publish("old");
  const since = new Date(Math.ceil((Date.now() + 1) / 1000) * 1000);
  await until(() => Date.now() > since);
  await stream.publish("new");
  const args = ["--stream", stream.name, "--format", "body"];
  const read = async (from, count) =>
    (await succeeds(subscribe([...args, "--since", from, "-n", count]))).out;
  assert.equal(await read("1h", 2), "old\nnew\n");
  assert.equal(await read(since.toISOString(), 1), "new\n");
  assert.equal(await read("first", 1), "old\n");
  await using follower = await subscriber([...args, "-n", 1]);
  await succeeds(publish(["-q", stream.name, "next"]));
  assert.equal((await succeeds(follower.ended)).out, "next\n");
});

Deno.test("UTF-16 is refused whatever its content type, with advice that works", async () => {
  await using bus = await open();
  using folder = mkdtempDisposableSync(`${tmpdir()}/warren-input-`);
  const [queue, path] = [bus.queue(unique("jobs")), `${folder.path}/input`];
  const utf16 = (mark) => Buffer.from(`${mark}café\r\ntwo\r\n`, "utf16le");
  for (const data of [utf16("\ufeff"), utf16("\ufeff").swap16(), utf16(""), utf16("").swap16()]) {
    await Deno.writeFile(path, data);
    await fails(publish(["-q", queue.name, "--content-type", "text/plain"], data), /UTF-16/);
    const { err } = await fails(publish(["-q", queue.name], data), /Sent 0 messages/);
    await succeeds(shell(`${/iconv [^.]*/.exec(err)} <${path} | pub -q ${queue.name}`).ended);
    assert.deepEqual(bodies(await takeFrom(queue, 2)), ["café", "two"]);
  }
  const asJson = ["--file", path, "--content-type", "application/json"];
  await Deno.writeFile(path, Buffer.from("\ufeff{}", "utf16le"));
  await fails(publish(["-q", queue.name, ...asJson]), /it is UTF-16.*iconv/);
  assert.equal(await queue.depth(), 0);
});

Deno.test("JSON that spans lines is refused, and --file sends it whole", async () => {
  await using bus = await open();
  const [queue, path] = [bus.queue(unique("jobs")), await Deno.makeTempFile()];
  const array = [{ a: 1 }, { a: 2 }];
  const pretty = JSON.stringify(array, null, 2);
  await Deno.writeTextFile(path, pretty);
  const args = ["-q", queue.name, "--content-type", "application/json"];
  await fails(publish(args, pretty), /line 1: .*jq -c '\.\[\]'.*--file.*Sent 0 messages/);
  await succeeds(publish([...args, "--file", path]));
  await succeeds(publish(args, array.map((it) => JSON.stringify(it)).join("\n")));
  await Deno.remove(path);
  assert.deepEqual(bodies(await takeFrom(queue, 3)), [array, ...array]);
});
