// A durable publish and consume, as a Node program that has installed the tarball would do them.
import process from "node:process";
import { lastValueFrom, toArray } from "rxjs";
import { acknowledge, connect, handle, json } from "@warren/rx";
import { openTelemetry } from "@warren/rx/otel";
import { testDelivery } from "@warren/rx/testing";

const [url, name] = process.argv.slice(2);
const bus = await connect(url, { tracer: openTelemetry() });
const queue = bus.queue(name, { codec: json() });
for (const n of [1, 2, 3]) await queue.publish(testDelivery({ n }).body);
const handled = await lastValueFrom(
  queue.consume({ limit: 3 }).pipe(handle((m) => m.body.n), acknowledge(), toArray()),
);
await bus.close();
console.log(JSON.stringify({ node: process.versions.node, handled }));
