import { startBroker } from "../../tools/broker/mod.ts";

/** The examples use fixed names, so each test file has a broker to itself. */
export const broker = await startBroker();
Deno.test.afterAll(() => broker.stop());

/** The rows of a `rabbitmqctl list_…` command, as objects. */
export async function list(what, ...columns) {
  return JSON.parse(await broker.ctl(`list_${what}`, ...columns, "--formatter", "json"));
}
