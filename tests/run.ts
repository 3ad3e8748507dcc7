// Runs `deno test` with the given arguments, on one private broker that the test files share.
import { startBroker } from "../tools/broker/mod.ts";

const broker = await startBroker();
console.log(`Testing on RabbitMQ ${broker.version}`);
const { code } = await new Deno.Command(Deno.execPath(), {
  args: ["test", "-A", "--no-check", "--config", `${import.meta.dirname}/deno.json`, ...Deno.args],
  // The tests spend half their time waiting, so --parallel can run more files than there are cores.
  env: { WARREN_TEST_URL: broker.url, DENO_JOBS: `${navigator.hardwareConcurrency + 1}` },
}).spawn().status;
await broker.stop();
Deno.exit(code);
