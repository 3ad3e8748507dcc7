import assert from "node:assert/strict";
import { open, url } from "../support/broker.ts";
import { assertLeft, plainQueueOf } from "../support/fates.ts";
import { numbers, until } from "../support/helpers.ts";
import { program } from "../support/process.ts";

// The first comes while the window is small, and the second once it has had time to grow.
for (const poison of [0, 100]) {
  Deno.test(`message ${poison} of 300, which kills the process, is parked, and all the others are handled`, async () => {
    await using bus = await open();
    const queue = await plainQueueOf(bus, numbers(300));
    const handled = new Set();
    const note = ({ out }) => out.match(/^\d+(?=\n)/gm)?.forEach((n) => handled.add(Number(n)));
    const unhandled = () => numbers(300).filter((n) => n !== poison && !handled.has(n));
    const finished = async () => unhandled().length === 0 && (await queue.parked()).length > 0;

    let crashes = 0;
    while (crashes <= 20) {
      await using worker = program("crashing_worker", url, queue.name, poison);
      let crashed = false;
      worker.ended.then(() => crashed = true);
      await until(() => (note(worker), crashed || worker.err.includes("ready") && finished()));
      if (!crashed) {
        assert.equal((await worker.kill("SIGTERM")).code, 0, worker.err);
        break;
      }
      assert.equal((await worker.child.status).signal, "SIGKILL", worker.err);
      crashes++;
    }
    assert.ok(crashes <= 20, `After 20 restarts, ${await queue.depth()} are left in the queue`);
    await assertLeft(bus, queue, { parked: [poison] });
  });
}
