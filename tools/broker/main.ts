/**
 * `deno task broker`: RabbitMQ on its usual ports, until Ctrl-C.
 *
 * @module
 */
import { startBroker } from "./mod.ts";

const PORT = 5672;
const MANAGEMENT_PORT = 15672;

try {
  // The broker keeps this process alive, and ends with it.
  const { version } = await startBroker({ port: PORT, managementPort: MANAGEMENT_PORT });
  console.log(`RabbitMQ ${version} is running on amqp://localhost:${PORT}`);
  console.log(`Management UI: http://localhost:${MANAGEMENT_PORT} (guest/guest)`);
  console.log("Ctrl-C stops it and discards its data.");
} catch (error) {
  console.error((error as Error).message);
  Deno.exit(1);
}
