import { capture } from "../broker/programs.ts";

/** Has this process, and every process that it starts from now on, run on one core. It needs Linux. */
export async function moveToCore(core: number): Promise<void> {
  await capture(["taskset", "--all-tasks", "--cpu-list", "--pid", `${core}`, `${Deno.pid}`]);
}
