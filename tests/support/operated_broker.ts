import { startBroker } from "../../tools/broker/mod.ts";

/**
 * A broker for the calling test file alone, which boots with what an operator has set: `policies`,
 * `vhosts`, `parameters` and `users` as in RabbitMQ's definitions file. A user's password is
 * "secret", and it may do anything in its `vhost`. Guest may do anything in every vhost but those.
 */
export async function operatedBroker(
  { config = [], plugins, users = [], vhosts = [], policies = [], parameters = [] },
) {
  const grant = (user, vhost = "/") => ({ user, vhost, configure: ".*", write: ".*", read: ".*" });
  const shared = [{ name: "/" }, ...vhosts];
  const definitions = await Deno.makeTempFile({ prefix: "warren-", suffix: ".json" });
  await Deno.writeTextFile(
    definitions,
    JSON.stringify({
      vhosts: [...shared, ...users.flatMap(({ vhost }) => vhost ? { name: vhost } : [])],
      users: [{ name: "guest", password: "guest" }, ...users]
        .map(({ name, password = "secret", limits }) => ({ name, password, tags: "", limits })),
      permissions: [
        ...shared.map(({ name }) => grant("guest", name)),
        ...users.map(({ name, vhost }) => grant(name, vhost)),
      ],
      policies: policies.map((it) => ({ vhost: "/", "apply-to": "queues", priority: 0, ...it })),
      parameters,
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
