import assert from "node:assert/strict";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { condaEnvironment } from "../../tools/broker/mod.ts";
import { start } from "../support/process.ts";
import { examples } from "./service.ts";

export const notebookText = Deno.readTextFileSync(join(examples, "market_data.ipynb"));
export const notebook = JSON.parse(notebookText);

/** Jupyter's programs, and the environment in which they find the Deno kernel. */
export async function installJupyter() {
  const prefix = await condaEnvironment("nbconvert-7", ["nbconvert-core=7"]);
  const folder = mkdtempDisposableSync(join(tmpdir(), "warren-jupyter-"));
  // `deno jupyter --install` would write to the user's own Jupyter folder.
  const argv = [Deno.execPath(), "jupyter", "--kernel", "--conn", "{connection_file}"];
  await Deno.mkdir(join(folder.path, "kernels/deno"), { recursive: true });
  await Deno.writeTextFile(
    join(folder.path, "kernels/deno/kernel.json"),
    JSON.stringify({ argv, display_name: "Deno", language: "typescript" }),
  );
  const env = { JUPYTER_DATA_DIR: folder.path, JUPYTER_CONFIG_DIR: folder.path };
  return { ...folder, bin: join(prefix, "bin"), env };
}

/** Executes these cells with nbconvert on one Deno kernel, and returns them with their outputs. */
export async function execute(cells, env) {
  using jupyter = await installJupyter();
  const args = ["--stdin", "--stdout", "--to=notebook", "--execute"];
  await using nbconvert = start(join(jupyter.bin, "jupyter-nbconvert"), [
    ...args,
    "--ExecutePreprocessor.timeout=90",
  ], {
    cwd: examples,
    env: { ...env, ...jupyter.env },
    input: JSON.stringify({
      ...notebook,
      cells: cells.map((cell, index) => ({ ...lingering(cell), id: `${cell.id}-${index}` })),
    }),
  });
  const { code, out, err } = await nbconvert.ended;
  assert.equal(code, 0, err);
  return JSON.parse(out).cells.map((cell, index) => ({ ...cell, id: cells[index].id }));
}

/**
 * With the Deno kernel, nbconvert now and then loses what a cell shows at its very end, and most
 * often its final value. A cell can't see its output arrive, so it prints and then pauses.
 */
function lingering(cell) {
  if (cell.cell_type !== "code") return cell;
  const pause = "\n;await new Promise((resolve) => setTimeout(resolve, 200));";
  return { ...cell, source: [cell.source, pause].flat() };
}

export function codeCell(id, source) {
  return { cell_type: "code", id, metadata: {}, execution_count: null, outputs: [], source };
}

/** What a cell shows in one media type. What it printed counts as plain text. */
export function shown(cell, type = "text/plain") {
  const parts = cell.outputs.flatMap((output) => (output.data ? output.data[type] : output.text));
  return stripVTControlCharacters(parts.join(""));
}
