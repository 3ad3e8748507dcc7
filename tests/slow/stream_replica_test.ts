import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { startCluster } from "../../tools/broker/mod.ts";
import { open, otherClient } from "../support/broker.ts";
import { bodies, collect, until } from "../support/helpers.ts";

Deno.test("a reader says that its node has no running replica, and reads once it has", async () => {
  await using cluster = await startCluster(2);
  const [home, other] = cluster.nodes;
  await using owner = await otherClient(home.url);
  await owner.assertQueue("history", {
    arguments: { "x-queue-type": "stream", "x-initial-cluster-size": 1 },
  });
  owner.sendToQueue("history", Buffer.from("kept"));
  await owner.waitForConfirms();

  await using bus = await open({}, other.url);
  const readers = [true, false]
    .map((follow) => collect(bus.stream("history").read({ from: "first", follow })));
  await until(() => bus.saw("interrupted").length >= readers.length);
  for (const { message } of bus.saw("interrupted")) assert.match(message, /running replica/);

  await home.ctl(
    "eval",
    `rabbit_stream_queue:add_replica(<<"/">>, <<"history">>, '${other.node}').`,
  );
  await until(() => readers.every((got) => got.length === 1));
  assert.deepEqual(readers.map(bodies), [["kept"], ["kept"]]);
});
