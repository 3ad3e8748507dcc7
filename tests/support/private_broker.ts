import { startBroker } from "../../tools/broker/mod.ts";

const EVERYTHING = { configure: ".*", write: ".*", read: ".*" };

/**
 * A broker for the calling test file alone, which may therefore do anything to it. It boots with
 * what an operator has set, since each rabbitmqctl call takes a second: `policies`, `vhosts` and
 * `parameters` as in RabbitMQ's definitions file, and `users`, each
 * `{ name, password, limits, vhost, configure, write, read }`. A permission that is left out is
 * granted in full. `topology` has that file's queues, exchanges and bindings. Guest may do anything in "/" and in `vhosts`.
 */
export async function privateBroker(
  { config = [], plugins, users = [], vhosts = [], policies = [], parameters = [], topology } = {},
) {
  const shared = [{ name: "/" }, ...vhosts];
  const accounts = users.map((user) => ({
    vhost: "/",
    password: "secret",
    ...EVERYTHING,
    ...user,
  }));
  const own = new Set(accounts.map(({ vhost }) => vhost)).difference(
    new Set(shared.map((it) => it.name)),
  );
  const definitions = await Deno.makeTempFile({ prefix: "warren-", suffix: ".json" });
  await Deno.writeTextFile(
    definitions,
    JSON.stringify({
      vhosts: [...shared, ...[...own].map((name) => ({ name }))],
      users: [{ name: "guest", password: "guest" }, ...accounts]
        .map(({ name, password, limits }) => ({ name, password, tags: "", limits })),
      permissions: [
        ...shared.map(({ name }) => ({ user: "guest", vhost: name, ...EVERYTHING })),
        ...accounts.map(({ name, vhost, configure, write, read }) => ({
          user: name,
          vhost,
          configure,
          write,
          read,
        })),
      ],
      policies: policies.map((it) => ({ vhost: "/", "apply-to": "queues", priority: 0, ...it })),
      parameters,
      ...topology,
    }),
  );
  const lines = [`load_definitions = ${definitions}`, ...config];
  const broker = await startBroker({ config: lines.join("\n"), plugins });
  Deno.test.afterAll(async () => {
    await broker.stop();
    await Deno.remove(definitions);
  });
  return broker;
}
