import { firstValueFrom } from "rxjs";
import { connect, handle } from "@warren/rx";

const bus = await connect("amqp://localhost");
const letters = bus.queue("letters");

function send(): void {
  throw new Error("Mailbox is full");
}

letters.consume().pipe(handle(send, { attempts: 1 })).subscribe();

const nextEvent = firstValueFrom(bus.events);
await letters.publish("Dear Ada");
console.log("Event:", (await nextEvent).type);

for (const message of await letters.parked()) console.log(`${message.body}: ${message.reason}`);

// unpark() would send it back to be tried again.
await letters.discard();
await bus.close();
