// Makes one-second bars by the time in each tick, and goes on exactly after a crash.
import { DatabaseSync } from "node:sqlite";
import { connect, json } from "@warren/rx";

const db = new DatabaseSync("bars.db", { timeout: 5000 });
db.exec(`
  CREATE TABLE IF NOT EXISTS bars (
    pair TEXT, second INT, open REAL, high REAL, low REAL, close REAL, ticks INT,
    opened_at INT, closed_at INT, last_offset INT, PRIMARY KEY (pair, second))`);
const addTick = db.prepare(`
  INSERT INTO bars
  VALUES (:pair, :second, :price, :price, :price, :price, 1, :time, :time, :offset)
  ON CONFLICT DO UPDATE SET
    open = iif(:time < opened_at, :price, open), opened_at = min(opened_at, :time),
    close = iif(:time >= closed_at, :price, close), closed_at = max(closed_at, :time),
    high = max(high, :price), low = min(low, :price), ticks = ticks + 1, last_offset = :offset`);
const { next } = db.prepare("SELECT max(last_offset) + 1 AS next FROM bars").get()!;

const bus = await connect("amqp://localhost");
const codec = json<{ pair: string; price: number; time: number }>();
const history = bus.stream("ticks.history", { codec });
await bus.fanout("ticks").bind(history);

const from = next === null ? "first" : Number(next);
for await (const { body: { pair, price, time }, offset } of history.read({ from })) {
  addTick.run({ pair, price, time, second: Math.floor(time / 1000), offset });
}
