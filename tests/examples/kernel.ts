import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { until } from "../support/helpers.ts";
import { start } from "../support/process.ts";
import { installJupyter } from "./jupyter.ts";

/** A Deno kernel that takes one cell at a time, and has a Stop button. */
export async function startKernel(cwd, env = {}) {
  const jupyter = await installJupyter();
  const { readable, writable } = new TextEncoderStream();
  const orders = writable.getWriter();
  const driver = start(join(jupyter.bin, "python"), [join(import.meta.dirname, "kernel.py")], {
    cwd,
    env: { ...env, ...jupyter.env },
    input: readable,
  });
  const send = (order) => orders.write(`${JSON.stringify(order)}\n`);
  let earlier = 0;
  const messages = () => driver.out.split("\n").slice(earlier, -1).map((line) => JSON.parse(line));

  const kernel = {
    /** What the latest cell has printed or displayed so far, as text. */
    get shown() {
      const parts = messages().map((it) =>
        it.text ?? it.data?.["text/plain"] ?? it.data?.["text/html"] ?? ""
      );
      return stripVTControlCharacters(parts.join(""));
    },
    /** Gives what the cell shows. It rejects if the cell throws, or the kernel dies. */
    async run(code) {
      earlier += messages().length;
      // The kernel may say that it is idle before a cell's output has come.
      const end = `${crypto.randomUUID()}\n`;
      send({ run: `${code}\n;console.log("${end.trim()}");` });
      await until(() => {
        const error = messages().find((it) => it.ename);
        if (error) throw new Error(`${error.ename}: ${error.evalue}`);
        return kernel.shown.includes(end);
      }, 120_000);
      return kernel.shown.replace(end, "");
    },
    stop: () => void send({ stop: true }),
    async [Symbol.asyncDispose]() {
      await orders.close();
      await driver.ended;
      jupyter.remove();
    },
  };
  return kernel;
}
