import assert from "node:assert/strict";
import { open, port, unique, url } from "../support/broker.ts";
import { bodies, depthBecomes, fill, numbers } from "../support/helpers.ts";
import { takeFrom, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";
import { lines, publish, script, shell, subscribe, subscriber } from "../support/scripts.ts";

Deno.test("with no flags, one publish reaches every subscriber, in the tutorials' words", async () => {
  await using a = await subscriber(["-n", 2]), b = await subscriber(["-n", 2]);
  const sent = [await publish(["GBP/USD:", "1.2730"]), await publish([])];
  assert.deepEqual(sent.map(({ code, out, err }) => [code, out, err]), [
    [0, " [x] Sent 'GBP/USD: 1.2730'\n", ""],
    [0, " [x] Sent 'EUR/USD: 1.0855'\n", ""],
  ]);
  for (const { code, out, err } of [await a.ended, await b.ended]) {
    assert.deepEqual([code, err], [0, " [*] Waiting for market data. To exit press CTRL+C\n"]);
    assert.deepEqual(lines(out), [
      " [x] Received price update: GBP/USD: 1.2730",
      " [x] Received price update: EUR/USD: 1.0855",
    ]);
  }
});

Deno.test("keys make a topic exchange, headers a headers one, and a queue keeps messages", async () => {
  const [topic, headers, queue] = [unique("topic"), unique("headers"), unique("audit")];
  await using keyed = await subscriber(["-e", topic, "-k", "a.*", "-k", "c", "-n", 2]);
  await using matching = await subscriber(["-e", headers, "-H", "kind=a=b", "-n", 1]);
  await subscribe(["-e", topic, "-k", "#", "-q", queue, "--all", "--idle-timeout", "1ms"]);
  for (const key of ["a.x", "b", "c"]) await publish(["-e", topic, "-k", key, "hi"]);
  for (const kind of ["a", "a=b"]) await publish(["-e", headers, "-H", `kind=${kind}`, kind]);
  assert.equal((await keyed.ended).out, " [x] Received a.x: hi\n [x] Received c: hi\n");
  assert.equal((await matching.ended).out, " [x] Received a=b\n");
  assert.equal(
    lines((await subscribe(["-q", queue, "--all", "--idle-timeout", "1s"])).out).length,
    3,
  );
});

Deno.test("piped lines come back the same, with one summary", async () => {
  const queue = unique("jobs");
  const input = numbers(100_000, 1).join("\n") + "\n";
  const [sent, got] = await Promise.all([
    publish(["-q", queue], input),
    subscribe(["-q", queue, "-n", 100_000, "--format", "body"]),
  ]);
  assert.deepEqual([sent.code, sent.out], [0, ""]);
  assert.match(sent.err, /^(.*Created queue.*\n)? \[\*\] Sent 100000 messages\.\n$/);
  assert.equal(got.code, 0, got.err);
  assert.equal(lines(got.out).findIndex((line, i) => line !== `${i + 1}`), -1);
  assert.equal(got.out.length, input.length);
});

Deno.test("CRLF, a BOM, blank lines and no final newline behave as clean input does", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  assert.match((await publish(["-q", queue.name], "")).err, /Sent 0 messages/);
  await publish(["-q", queue.name], "\ufeffone\r\n\r\n  two \r\n \t\n\nthrée");
  await publish(["-q", queue.name, "--format", "JSON"], '\ufeff{"body":4}\r\n\r\n{"body":"5"}');
  await depthBecomes(queue, 5);
  assert.deepEqual(bodies(await takeFrom(queue, 5)), ["one", "  two ", "thrée", 4, "5"]);
});

Deno.test("bytes that aren't UTF-8 are refused, or sent as they are on request", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  const latin1 = new Uint8Array([0x61, 0x0a, 0xe9, 0x0a]);
  const refused = await publish(["-q", queue.name], latin1);
  assert.equal(refused.code, 1);
  assert.match(refused.err, /line 2: it isn't UTF-8.*--content-type.*Sent 1 message\.\n$/);
  await publish(["-q", queue.name, "--content-type", "text/plain; charset=latin1"], latin1);
  const word = await shell(`pub -q ${queue.name} $'\\xe9'`).ended;
  assert.equal(word.code, 2);
  assert.deepEqual(bodies(await takeFrom(queue, 3)), ["a", "a", "é"]);
});

Deno.test("a 1 MB file goes as one message, and arrives whole", async () => {
  const [queue, path] = [unique("files"), await Deno.makeTempFile()];
  const data = Uint8Array.from(numbers(1 << 20), (n) => n * 7);
  await Deno.writeFile(path, data);
  const sent = await publish(["-q", queue, "--file", path]);
  await Deno.remove(path);
  assert.equal(sent.out, ` [x] Sent ${path} (1048576 bytes)\n`);
  const { bytes } = await subscribe(["-q", queue, "-n", 1, "--format", "body"]);
  assert.ok(bytes.subarray(0, -1).equals(data));
});

Deno.test("input with no end is refused at the limit", async () => {
  for (const args of ["--file /dev/zero", "< <(cat /dev/zero)"]) {
    const { code, err } = await shell(`pub -q ${unique("jobs")} ${args}`).ended;
    assert.equal(code, 1);
    assert.match(err, /128 MiB/);
  }
});

Deno.test({
  name: "output that can't be written is an error, and takes nothing",
  ignore: Deno.build.os !== "linux",
}, async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  await fill(queue, numbers(50));
  const { code, err } = await shell(`sub -q ${queue.name} > /dev/full`).ended;
  assert.equal(code, 1);
  assert.match(err, /No space left/);
  await depthBecomes(queue, 50);
});

Deno.test("a slow reader slows the subscriber, and a second Ctrl-C exits at once", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  await fill(queue, numbers(40).map(() => "x".repeat(1 << 20)));
  const args = ["-q", queue.name, "--all", "--prefetch", 4];
  await using stuck = await subscriber(args, { read: false });
  const reader = stuck.child.stdout.getReader();
  await reader.read();
  await depthBecomes(queue, 36);
  let ended;
  stuck.ended.then((result) => ended = result);
  // Signals that come close together count as one.
  await until(() => ended ?? void stuck.kill("SIGINT"));
  await reader.cancel();
  assert.equal(ended.code, 130);
  await depthBecomes(queue, 40);
});

Deno.test("-n takes and disturbs no more messages than it prints", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  await fill(queue, numbers(400));
  const { out } = await subscribe(["-q", queue.name, "-n", 300, "--format", "body"]);
  assert.deepEqual(lines(out).map(Number), numbers(300));
  const rest = await takeFrom(queue, 100);
  assert.deepEqual(
    rest.map((m) => [m.body, m.redelivered]),
    numbers(100, 300).map((n) => [n, false]),
  );
});

for (const signal of ["SIGINT", "SIGTERM"]) {
  Deno.test(`${signal} drains both scripts, and nothing is lost or repeated`, async () => {
    await using bus = await open();
    const queue = bus.queue(unique("jobs"));
    let next = 0;
    const input = new ReadableStream({
      pull: (stream) => stream.enqueue(new TextEncoder().encode(`${next++}\n`)),
    });
    await using reader = await subscriber(["-q", queue.name, "--all", "--format", "body"]);
    await using writer = script("publisher", ["-q", queue.name], { input });
    await until(() => lines(reader.out).length > 500);
    const [read, written] = await Promise.all([reader.kill(signal), writer.kill(signal)]);
    assert.deepEqual([read.code, written.code], [0, 1]);
    const sent = Number(/Sent (\d+)/.exec(written.err)[1]);
    await depthBecomes(queue, sent - lines(read.out).length);
  });
}

Deno.test("a lost connection and its recovery each get one line", async () => {
  await using proxy = await startProxy(port);
  const queue = unique("jobs");
  await using reader = await subscriber(["--url", proxy.url, "-q", queue, "-n", 1]);
  proxy.cut();
  await until(() => reader.err.includes("Connected again"));
  await publish(["-q", queue, "after"]);
  const { code, err } = await reader.ended;
  assert.equal(code, 0);
  assert.match(err, /Waiting.*\n.*Lost the connection.*\n.*Connected again.*\n.*Removed 1 .*\n$/);
});

Deno.test("with the broker gone, the timeouts end both scripts with a failure", async () => {
  await using proxy = await startProxy(port), bus = await open();
  const queue = unique("jobs");
  const { readable: input, writable } = new TextEncoderStream();
  const typing = writable.getWriter();
  const flags = ["--url", proxy.url, "-q", queue];
  await using writer = script("publisher", [...flags, "--timeout", "2s"], { input });
  typing.write("one\n");
  await takeFrom(bus.queue(queue), 1);
  await using reader = await subscriber([...flags, "--all", "--idle-timeout", "2s"]);
  proxy.down();
  typing.write("two\n");
  const [written, read] = [await writer.ended, await reader.ended];
  assert.deepEqual([written.code, read.code], [1, 1]);
  assert.match(written.err, /No confirm came for 2 s.*1 message may or may not have arrived/);
  assert.match(read.err, /no connection to the broker/);
  await typing.close().catch(() => {});
});

Deno.test("a message that nobody received gets a note, and fails with --mandatory", async () => {
  const args = ["-e", unique("empty"), "hello"];
  const [noted, failed] = [await publish(args), await publish([...args, "--mandatory"])];
  assert.deepEqual([noted.code, failed.code, failed.out], [0, 1, ""]);
  assert.match(noted.err, /Nobody received 1 message/);
  assert.match(failed.err, /No queue is bound/);
});

Deno.test("a publisher that is stopped before the end of a file fails, and says so", async () => {
  await using bus = await open();
  const [queue, path] = [bus.queue(unique("jobs")), await Deno.makeTempFile()];
  await Deno.writeTextFile(path, "line\n".repeat(2_000_000));
  await using writer = shell(
    `exec "$DENO" run -N publisher.ts --url ${url} -q ${queue.name} <${path}`,
  );
  await until(() => queue.depth().catch(() => 0));
  const { code, err } = await writer.kill("SIGTERM");
  await Deno.remove(path);
  assert.equal(code, 1);
  assert.match(err, /Sent \d+ messages, and stopped before the end/);
});

Deno.test("one Ctrl-C drains under deno task too, which passes the signal on again", async () => {
  // With job control, the task has a process group of its own, which a terminal would signal.
  const line = `set -m; "$DENO" task -q sub -q ${unique("jobs")} --all & ` +
    `trap 'kill -INT -- -$!' TERM; wait; wait $!`;
  await using task = shell(line);
  await until(() => task.err.includes("Waiting"));
  assert.equal((await task.kill("SIGTERM")).code, 0);
});
