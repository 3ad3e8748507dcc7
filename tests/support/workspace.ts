import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { root, start } from "./process.ts";

/** A folder in which programs run and keep their databases. */
export function workspace() {
  const folder = mkdtempDisposableSync(join(tmpdir(), "warren-recipe-"));
  return {
    ...folder,
    run(code, command = ["run", "-NRW"]) {
      const file = join(folder.path, `${crypto.randomUUID()}.ts`);
      Deno.writeTextFileSync(file, code);
      const args = [...command, "--config", join(root, "tests/deno.json"), file];
      return start(Deno.execPath(), args, { cwd: folder.path });
    },
    rows(database, query) {
      using db = new DatabaseSync(join(folder.path, database), { timeout: 30_000 });
      return db.prepare(query).all().map(Object.values);
    },
  };
}
