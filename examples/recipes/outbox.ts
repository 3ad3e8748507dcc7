// Commits an order together with its event. outbox_relay.ts publishes the event.
import { DatabaseSync } from "node:sqlite";

const db = new DatabaseSync("shop.db", { timeout: 5000 });
db.exec(`
  CREATE TABLE IF NOT EXISTS orders (number INT PRIMARY KEY, cents INT CHECK (cents > 0));
  CREATE TABLE IF NOT EXISTS outbox (id TEXT PRIMARY KEY, key TEXT, body TEXT)`);

export function placeOrder(number: number, cents: number): void {
  db.exec("BEGIN IMMEDIATE");
  try {
    db.prepare("INSERT INTO outbox VALUES (?, ?, ?)")
      .run(crypto.randomUUID(), "order.placed", JSON.stringify({ number, cents }));
    db.prepare("INSERT INTO orders VALUES (?, ?)").run(number, cents);
    db.exec("COMMIT");
  } finally {
    if (db.isTransaction) db.exec("ROLLBACK");
  }
}
