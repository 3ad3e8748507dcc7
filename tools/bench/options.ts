import { parseArgs } from "node:util";
import { COMPARED } from "./workloads.ts";

export interface Options {
  rows: string[];
  clients: string[];
  rounds: number;
  /** What every number of messages is multiplied by. */
  scale: number;
  /** A number of messages, and a size of body in bytes, in place of each row's own. */
  count?: number;
  size?: number;
  /** Whether the broker and the client get a core each, as they have when deployed. */
  ownCores: boolean;
  /** Where to write the SVG. */
  chart?: string;
}

const ROWS = [...Object.keys(COMPARED), "start-up", "growth"];
const CLIENTS = [...new Set(Object.values(COMPARED).flatMap(({ clients }) => clients))];
const USAGE = `Usage: deno task bench [--rounds 3] [--clients A,B] [--own-cores] [--chart FILE]
  [--scale 1 | --count N] [--size BYTES] [ROW…]
Rows: ${ROWS.join(" ")}
Clients: ${CLIENTS.join(" ")}`;

/** Reads the flags, or exits with the usage. */
export function readOptions(args: string[]): Options {
  try {
    const { values, positionals } = parseArgs({
      args,
      options: {
        rounds: { type: "string", default: "3" },
        clients: { type: "string" },
        scale: { type: "string", default: "1" },
        count: { type: "string" },
        size: { type: "string" },
        chart: { type: "string" },
        "own-cores": { type: "boolean", default: false },
      },
      allowPositionals: true,
    });
    const [rounds, scale] = [Number(values.rounds), Number(values.scale)];
    if (!Number.isInteger(rounds) || rounds < 1) {
      throw new RangeError(`--rounds must be a whole number from 1; got ${values.rounds}.`);
    }
    if (!Number.isFinite(scale) || scale <= 0) {
      throw new RangeError(`--scale must be a number above 0; got ${values.scale}.`);
    }
    const [count, size] = [values.count, values.size].map((it) => it ? Number(it) : undefined);
    if (![count, size].every((it) => it === undefined || (Number.isInteger(it) && it > 0))) {
      throw new RangeError("--count and --size must be whole numbers above 0.");
    }
    const rows = choose("row", positionals, ROWS);
    const clients = choose("client", values.clients?.split(",") ?? [], CLIENTS);
    const { chart, "own-cores": ownCores } = values;
    return { rows, clients, rounds, scale, count, size, ownCores, chart };
  } catch (error) {
    console.error(`${(error as Error).message}\n${USAGE}`);
    Deno.exit(2);
  }
}

/** The names that were given, or all of them if none was. */
function choose(what: string, given: string[], known: string[]): string[] {
  const unknown = given.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new RangeError(`There is no ${what} "${unknown}".`);
  return given.length > 0 ? known.filter((name) => given.includes(name)) : known;
}
