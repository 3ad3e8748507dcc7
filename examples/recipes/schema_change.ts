// Reads both the old and the new shape of a payment.
import { z } from "zod";
import { connect, handle, json, mapBody } from "@warren/rx";

const Old = z.object({ euros: z.number() });
const New = z.object({ cents: z.int(), currency: z.string() });

const bus = await connect("amqp://localhost");
bus.topic("payments", { codec: json(z.union([New, Old])) })
  .consume("billing", { keys: "payment.made" })
  .pipe(
    mapBody((it) => "euros" in it ? { cents: Math.round(it.euros * 100), currency: "EUR" } : it),
    handle(({ body }) => console.log(`Billed ${body.cents} ${body.currency}`)),
  )
  .subscribe();
await bus.ready();

// If a publisher changed too early, the old subscribers parked what it sent.
await bus.queue("billing").unpark({ where: (m) => New.safeParse(m.body).success });
