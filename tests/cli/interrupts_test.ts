import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, port, unique, url } from "../support/broker.ts";
import { assertLeft, queueOf } from "../support/fates.ts";
import { bodies, fill, numbers, until } from "../support/helpers.ts";
import { start } from "../support/process.ts";
import { startProxy } from "../support/proxy.ts";
import { command, fails, script, succeeds } from "../support/scripts.ts";

/** Starts a script in a process group of its own. `ctrlC` signals all of that, as a terminal does. */
function inForeground(name, args) {
  const process = start("setsid", [Deno.execPath(), ...command(name, args)], {
    env: { AMQP_URL: url },
  });
  return Object.assign(process, { ctrlC: () => Deno.kill(-process.child.pid, "SIGINT") });
}

for (const [action, verb] of [["--discard", "Discarded"], ["--unpark", "Returned"]]) {
  Deno.test(`Ctrl-C stops ${action}, which says how many it did and exits with 1`, async () => {
    await using bus = await open(), proxy = await startProxy(port);
    const queue = await queueOf(bus, [], { type: "quorum" });
    await bus.fanout(unique("unused")).bind(queue);
    const parked = bus.queue(queue.parkedName);
    await fill(parked, numbers(10_000));
    proxy.delay(30);
    await using triage = script("publisher", ["--url", proxy.url, "-q", queue.name, action]);
    await until(async () => await parked.depth() < 10_000);
    const { err } = await fails(triage.kill("SIGINT"), /and was stopped/);
    const done = Number(new RegExp(`${verb} (\\d+) message`).exec(err)[1]);
    assert.ok(done < 10_000, err);
    assert.deepEqual(bodies(await queue.parked()), numbers(10_000 - done, done));
    assert.equal(await queue.depth(), action === "--unpark" ? done : 0);
  });
}

Deno.test("Ctrl-C on a publisher that hasn't sent all its lines exits with 1", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["first"]);
  const input = numbers(100).join("\n");
  await using sender = script("publisher", ["-q", queue.name, "--rate", "5/s"], { input });
  await until(async () => await queue.depth() > 1);
  const { err } = await fails(sender.kill("SIGINT"), /stopped before the end of the input/);
  assert.equal(await queue.depth(), 1 + Number(/Sent (\d+)/.exec(err)[1]));
});

Deno.test("Ctrl-C on --request exits with 1, also when it ends the input", async () => {
  await using bus = await open(), proxy = await startProxy(port);
  const queue = bus.queue(unique("echo"));
  queue.consume().pipe(handle((m) => m.body)).subscribe(bus.replier());
  await bus.ready();
  const { readable, writable } = new TextEncoderStream();
  const lines = writable.getWriter();
  const args = ["--url", proxy.url, "-q", queue.name, "--request"];
  await using caller = script("publisher", args, { input: readable });
  await lines.write("first\n");
  await until(() => caller.out === "first\n");
  const ended = caller.kill("SIGINT");
  await until(() => proxy.connections === 0);
  await lines.close();
  await fails(ended, /before the end of the input/);
});

Deno.test("Ctrl-C lets the command of --exec finish, and starts no other", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["a", "b"]);
  const flags = ["-q", queue.name, "--exec", "echo start; sleep 1; echo end"];
  await using worker = inForeground("subscriber", flags);
  await until(() => worker.out);
  worker.ctrlC();
  assert.equal((await succeeds(worker.ended)).out, "start\nend\n");
  await assertLeft(bus, queue, { queued: ["b"] });
});

Deno.test("a second Ctrl-C ends the command of --exec too, and its message stays", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["a"]);
  const flags = ["-q", queue.name, "--exec", "echo start; sleep 20; echo end"];
  await using worker = inForeground("subscriber", flags);
  await until(() => worker.out);
  let exited = false;
  worker.child.status.then(() => exited = true);
  // Signals that come close together count as one.
  await until(() => exited || void worker.kill("SIGINT"));
  // The command shares the script's stdout, so that ends only when the command has.
  const { code, out } = await worker.ended;
  assert.deepEqual([code, out], [130, "start\n"]);
  await assertLeft(bus, queue, { queued: ["a"] });
});
