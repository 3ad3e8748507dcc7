import { parseArgs } from "node:util";
import { type Trouble, TROUBLES } from "./handlers.ts";

export interface Options {
  messages: number;
  faults: number;
  seed: number;
  troubles: Trouble[];
}

const USAGE = "Usage: deno task soak [--messages 1000000] [--faults 50] [--seed 1] " +
  `[--handlers none|${TROUBLES}]`;
const MESSAGES_PER_FAULT = 100;

/** Reads the flags, or exits with the usage. */
export function readOptions(args: string[]): Options {
  try {
    const { values } = parseArgs({
      args,
      options: {
        messages: { type: "string", default: "1000000" },
        faults: { type: "string", default: "50" },
        seed: { type: "string", default: "1" },
        handlers: { type: "string", default: TROUBLES.join() },
      },
    });
    const faults = wholeNumber("faults", values.faults, 0);
    const messages = wholeNumber("messages", values.messages, faults * MESSAGES_PER_FAULT || 1);
    const seed = wholeNumber("seed", values.seed, 0);
    const troubles = values.handlers === "none" ? [] : values.handlers.split(",").map(trouble);
    return { messages, faults, seed, troubles };
  } catch (error) {
    console.error(`${(error as Error).message}\n${USAGE}`);
    Deno.exit(2);
  }
}

function wholeNumber(flag: string, text: string, least: number): number {
  if (/^\d{1,9}$/.test(text) && Number(text) >= least) return Number(text);
  throw new RangeError(`--${flag} must be a whole number from ${least} to 999999999; got ${text}.`);
}

function trouble(name: string): Trouble {
  const known = TROUBLES.find((trouble) => trouble === name);
  if (known) return known;
  throw new RangeError(`--handlers has no kind called "${name}".`);
}
