import { startBroker } from "../../tools/broker/mod.ts";

const EVERYTHING = { configure: ".*", write: ".*", read: ".*" };

/**
 * A broker for the calling test file alone, which may therefore do anything to it. Besides guest it
 * has `users`, each `{ name, password, vhost, configure, write, read }`; a permission that is left
 * out is granted in full. They are loaded at boot, since each rabbitmqctl call takes a second.
 * `config` holds lines of rabbitmq.conf, and `plugins` the names of plugins to enable.
 */
export async function privateBroker({ config = [], users = [], plugins = [] } = {}) {
  const accounts = [{ name: "guest", password: "guest" }, ...users]
    .map((user) => ({ vhost: "/", password: "secret", ...EVERYTHING, ...user }));
  const definitions = await Deno.makeTempFile({ prefix: "warren-", suffix: ".json" });
  await Deno.writeTextFile(
    definitions,
    JSON.stringify({
      vhosts: [...new Set(accounts.map(({ vhost }) => vhost))].map((name) => ({ name })),
      users: accounts.map(({ name, password }) => ({ name, password, tags: "" })),
      permissions: accounts.map(({ name, password: _, ...rest }) => ({ user: name, ...rest })),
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
