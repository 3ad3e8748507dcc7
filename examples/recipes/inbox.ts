// Applies each deposit once, however often it is delivered.
import { DatabaseSync } from "node:sqlite";
import { connect, handle, json } from "@warren/rx";

const db = new DatabaseSync("accounts.db", { timeout: 5000 });
db.exec(`
  CREATE TABLE IF NOT EXISTS inbox (id TEXT PRIMARY KEY NOT NULL);
  CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, cents INT CHECK (cents >= 0))`);
const remember = db.prepare("INSERT INTO inbox VALUES (?) ON CONFLICT DO NOTHING");
const deposit = db.prepare(`
  INSERT INTO accounts VALUES (:name, :cents) ON CONFLICT DO UPDATE SET cents = cents + :cents`);

const bus = await connect("amqp://localhost");
bus.queue("deposits", { codec: json<{ name: string; cents: number }>() }).consume()
  .pipe(handle(({ id, body: { name, cents } }) => {
    if (id === undefined) throw new Error("A deposit needs an id.");
    db.exec("BEGIN IMMEDIATE");
    try {
      const isNew = remember.run(id).changes > 0;
      if (isNew) deposit.run({ name, cents });
      db.exec("COMMIT");
    } finally {
      if (db.isTransaction) db.exec("ROLLBACK");
    }
  }))
  .subscribe();
