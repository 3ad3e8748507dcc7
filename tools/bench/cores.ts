// Gives the broker and the client a core each, with Linux's taskset.
import { capture } from "../broker/programs.ts";

/** What to put before a client's command, so that it runs on the second core. */
export const ON_CLIENT_CORE = ["taskset", "--cpu-list", "1"];

/** The processes that `start` starts stay on the first core. This one then gets both again. */
export async function onBrokerCore<T>(start: () => Promise<T>): Promise<T> {
  const useCores = (list: string) =>
    capture(["taskset", "--all-tasks", "--cpu-list", "--pid", list, `${Deno.pid}`]);
  await useCores("0");
  return await start().finally(() => useCores("0,1"));
}
