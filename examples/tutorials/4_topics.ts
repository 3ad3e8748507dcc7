import { connect } from "@warren/rx";

const bus = await connect("amqp://localhost");
const alerts = bus.topic("alerts");

const printed = alerts.listen({ keys: ["*.critical", "payments.#"], limit: 3 })
  .forEach((message) => console.log(`${message.key}: ${message.body}`));

await alerts.publish("Disk is full", { key: "storage.critical" });
await alerts.publish("Cache warmed", { key: "storage.info" });
await alerts.publish("Card declined", { key: "payments.card.warning" });
await alerts.publish("Bank is down", { key: "payments.critical" });

await printed;
await bus.close();
