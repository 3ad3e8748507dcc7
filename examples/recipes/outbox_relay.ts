// Publishes the events that outbox.ts has stored, in order. Run one instance.
import { DatabaseSync } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "@warren/rx";

type Row = { id: string; key: string; body: string };

const db = new DatabaseSync("shop.db", { timeout: 5000 });
const bus = await connect("amqp://localhost");
const orders = bus.topic("orders");

while (true) {
  const rows = db.prepare("SELECT * FROM outbox ORDER BY rowid LIMIT 100").all() as Row[];
  for (const { id, key, body } of rows) {
    await orders.publish(JSON.parse(body), { key, id });
    db.prepare("DELETE FROM outbox WHERE id = ?").run(id);
  }
  if (rows.length === 0) await sleep(200);
}
