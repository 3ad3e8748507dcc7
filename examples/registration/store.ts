import { DatabaseSync } from "node:sqlite";
import type { Message } from "@warren/rx";
import type { User } from "./user.ts";

/** Delivery is at least once, so both tables are keyed by message id, which a repeat shares. */
export class Store implements Disposable {
  #db: DatabaseSync;

  constructor(path: string) {
    this.#db = new DatabaseSync(path);
    this.#db.exec(`
      PRAGMA busy_timeout = 5000;
      CREATE TABLE IF NOT EXISTS signups (id TEXT PRIMARY KEY, plan TEXT NOT NULL, at TEXT);
      CREATE TABLE IF NOT EXISTS done (task TEXT, id TEXT, PRIMARY KEY (task, id));
    `);
  }

  /** One statement, so a batch is all or nothing, as `handleBatch` wants. */
  addSignups(batch: Message<User>[]): void {
    const rows = batch.map(() => "(?, ?, ?)").join();
    const values = batch.flatMap((m) => [idOf(m), m.body.plan, m.timestamp?.toISOString() ?? null]);
    this.#db.prepare(`INSERT INTO signups VALUES ${rows} ON CONFLICT DO NOTHING`).run(...values);
  }

  /**
   * Does `work` unless this task has been done for this message. It is recorded afterwards, so a
   * crash in between repeats the work instead of losing it.
   */
  async once(task: string, message: Message<unknown>, work: () => Promise<void>): Promise<void> {
    const key = [task, idOf(message)];
    if (this.#db.prepare("SELECT 1 FROM done WHERE task = ? AND id = ?").get(...key)) return;
    await work();
    this.#db.prepare("INSERT INTO done VALUES (?, ?) ON CONFLICT DO NOTHING").run(...key);
  }

  [Symbol.dispose](): void {
    this.#db.close();
  }
}

function idOf({ id }: Message<unknown>): string {
  if (!id) throw new Error("The message has no id, so a repeat of it could not be recognised.");
  return id;
}
