import { connect, handle } from "@warren/rx";

const bus = await connect("amqp://localhost");
const signups = bus.fanout("signups");

/** The mail service. Here it stops after `limit` messages, as if it had been shut down. */
function runMailService(limit: number): Promise<void> {
  return signups.consume("welcome-mail", { limit })
    .pipe(handle((message) => `Welcome, ${message.body}`))
    .forEach(console.log);
}

const firstRun = runMailService(1);
await signups.publish("Ada");
await firstRun;

console.log("The service is down");
await signups.publish("Grace");
await signups.publish("Edsger");

console.log("The service is back");
await runMailService(2);

await bus.close();
