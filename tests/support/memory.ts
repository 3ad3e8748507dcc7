import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

setFlagsFromString("--expose-gc");
const gc = runInNewContext("gc");

/** The bytes that are still in use after garbage collection, on the heap and in buffers. */
export async function liveBytes() {
  for (let round = 0; round < 3; round++) {
    // Weak references and buffers are let go only between turns of the event loop.
    await sleep(0);
    gc();
  }
  const { heapUsed, external } = Deno.memoryUsage();
  return heapUsed + external;
}

/** Starts watching this process's resident memory. The function it returns gives the peak so far. */
export function watchPeak() {
  let peak = 0;
  const sample = () => peak = Math.max(peak, Deno.memoryUsage().rss);
  Deno.unrefTimer(setInterval(sample, 5));
  return sample;
}

export function mib(bytes) {
  return `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}
