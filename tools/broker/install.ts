/**
 * Gets conda-forge's RabbitMQ even where another is installed, and prints its folder:
 *
 *     export RABBITMQ_BIN=$(deno run -A tools/broker/install.ts)
 *
 * @module
 */
import { condaRabbitMQ } from "./obtain.ts";

try {
  console.log(await condaRabbitMQ());
} catch (error) {
  console.error((error as Error).message);
  Deno.exit(1);
}
