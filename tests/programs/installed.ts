// The main job, as a program outside the checkout would do it. Its types are checked too.
import { firstValueFrom } from "rxjs";
import { z } from "zod";
import { connect, json, mapBody } from "@warren/rx";
import { openTelemetry } from "@warren/rx/otel";
import { testDelivery } from "@warren/rx/testing";

await using bus = await connect(Deno.args[0], { tracer: openTelemetry() });
const quotes = bus.fanout("installed", { codec: json(z.object({ price: z.number() })) });
const copies = [1, 2, 3].map(() =>
  firstValueFrom(quotes.listen().pipe(mapBody(({ price }) => price.toFixed(4))))
);
await quotes.publish(testDelivery({ price: 1.273 }).body);
console.log((await Promise.all(copies)).map((message) => message.body).join(" "));
