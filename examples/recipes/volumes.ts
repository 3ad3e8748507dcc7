// Adds up the trades of each pair, and counts none twice after a crash.
import { DatabaseSync } from "node:sqlite";
import { connect, json } from "@warren/rx";

const db = new DatabaseSync("volumes.db", { timeout: 5000 });
db.exec("CREATE TABLE IF NOT EXISTS volumes (pair TEXT PRIMARY KEY, total INT, last_offset INT)");
const add = db.prepare(`
  INSERT INTO volumes VALUES (:pair, :size, :offset)
  ON CONFLICT DO UPDATE SET total = total + :size, last_offset = :offset`);
const { next } = db.prepare("SELECT max(last_offset) + 1 AS next FROM volumes").get()!;

const bus = await connect("amqp://localhost");
const codec = json<{ pair: string; size: number }>();
const history = bus.stream("trades.history", { maxAge: 7 * 24 * 3_600_000, codec });
await bus.topic("trades").bind(history, { keys: "fx.#" });

const from = next === null ? "first" : Number(next);
for await (const { body, offset } of history.read({ from })) {
  add.run({ pair: body.pair, size: body.size, offset });
}
