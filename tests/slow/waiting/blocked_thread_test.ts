import assert from "node:assert/strict";
import { open, url } from "../../support/broker.ts";
import { queueOf } from "../../support/fates.ts";
import { rejects, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { program } from "../../support/process.ts";
import { lines } from "../../support/scripts.ts";
import { startWiretap } from "../../support/wiretap.ts";

const strict = await privateBroker({ config: ["heartbeat = 1"] });

/** Has a worker block its thread for `ms` on the first of two jobs, and gives what it printed. */
async function block(on, ms, heartbeat = []) {
  await using bus = await open({}, on);
  const queue = await queueOf(bus, [ms, 0], {});
  await using worker = program("blocking_worker", on, queue.name, ...heartbeat);
  await until(() => lines(worker.out).includes("0") || lines(worker.out).length > 2, 150_000);
  return { jobs: lines(worker.out).map(Number), events: worker.err };
}

Deno.test("a job that blocks the thread for 35 s runs at most twice, and the queue goes on", async () => {
  const { jobs, events } = await block(url, 35_000);
  assert.deepEqual(jobs, [35_000, 35_000, 0]);
  assert.match(events, /thread was blocked for 3[56] s/);
});

Deno.test("if the broker allows no heartbeat as long as the block, there is none", async () => {
  const { jobs, events } = await block(strict.url, 4500);
  assert.deepEqual(jobs, [4500, 4500, 0]);
  assert.match(events, /thread was blocked for [45] s/);
});

Deno.test("a heartbeat that the user has set stays, and the event says to raise it", async () => {
  const { jobs, events } = await block(url, 4500, [1000]);
  assert.deepEqual(jobs, [4500, 4500, 4500]);
  assert.match(events, /thread was blocked for [45] s.*raise the heartbeat option/);
});

Deno.test("a dial that gets no answer is given up long before connectTimeout", async () => {
  // A frozen proxy won't do, since the broker itself hangs up on a silent client after 10 s.
  using silent = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  await using tap = await startWiretap(silent.addr.port);
  const stop = new AbortController();
  const connecting = open({ connectTimeout: 600_000, signal: stop.signal }, tap.url);
  const ended = rejects(connecting, "ABORTED");
  // A bus has two connections, so a third dial is a second try.
  await until(() => tap.dials > 2, 20_000).finally(() => stop.abort());
  await ended;
});
