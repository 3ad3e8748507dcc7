/**
 * Gets conda-forge's RabbitMQ even where another is installed, and prints its folder:
 *
 *     export RABBITMQ_BIN=$(deno run -A tools/broker/install.ts)
 *     export RABBITMQ_BIN=$(deno run -A tools/broker/install.ts 3.13)
 *
 * @module
 */
import { condaRabbitMQ } from "./obtain.ts";

try {
  console.log(await condaRabbitMQ(Deno.args[0]));
} catch (error) {
  console.error((error as Error).message);
  Deno.exit(1);
}
