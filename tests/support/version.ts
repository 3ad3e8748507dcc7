import { otherClient } from "./broker.ts";

async function readVersion() {
  await using other = await otherClient();
  return other.connection.serverProperties.version;
}

// Asked of the shared broker, since a private one's configuration can depend on the answer.
export const version = await readVersion();

/** Whether the tests run on a RabbitMQ before `release`, such as "3.13". */
export function olderThan(release) {
  return version.localeCompare(release, "en", { numeric: true }) < 0;
}
