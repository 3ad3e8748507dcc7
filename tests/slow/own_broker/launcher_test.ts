import assert from "node:assert/strict";
import { DEFAULT_VERSION } from "../../../tools/broker/config.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { root, start } from "../../support/process.ts";

const broker = await privateBroker({ plugins: ["rabbitmq_auth_mechanism_ssl"] });

Deno.test("a private broker runs the plugins that it was asked for, and no management UI", async () => {
  const active = await broker.ctl("eval", "rabbit_plugins:active().");
  assert.equal(active.trim(), "[rabbitmq_auth_mechanism_ssl]");
});

Deno.test("docker-compose.yml names the version that the launcher fetches", async () => {
  const compose = await Deno.readTextFile(`${root}/docker-compose.yml`);
  assert.equal(/image: rabbitmq:(.*)-management/.exec(compose)[1], DEFAULT_VERSION);
});

Deno.test("the installer refuses what isn't a version", async () => {
  const args = ["run", "-A", "tools/broker/install.ts", "latest"];
  const { code, out, err } = await start(Deno.execPath(), args).ended;
  assert.deepEqual([code, out], [1, ""]);
  assert.match(err, /a version is like 3\.13 or 4\.2\.5, not "latest"/);
});
