import assert from "node:assert/strict";
import { freePort } from "../../../tools/broker/mod.ts";
import { CERTIFICATE_LOGIN, makeAuthority, tlsConfig } from "../../support/certificates.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { fails, follow, publish, subscribe, succeeds } from "../../support/scripts.ts";

const folder = await Deno.makeTempDir({ prefix: "warren-tls-" });
const { ca, server, client } = await makeAuthority(folder, "ours");
const port = freePort();
await privateBroker({
  plugins: ["rabbitmq_auth_mechanism_ssl"],
  // The common name of the client's certificate, and the only user who may enter this vhost.
  users: [{ name: "ours client", vhost: "certified" }],
  config: [
    ...tlsConfig(port, { ca, server }),
    ...CERTIFICATE_LOGIN,
  ],
});
Deno.test.afterAll(() => Deno.remove(folder, { recursive: true }));

Deno.test("--cert-login logs in by the client certificate, and so does the advice", async () => {
  const args = [
    ...["--url", `amqps://localhost:${port}/certified`, "-q", "jobs", "--ca", ca.certFile],
    ...["--cert", client.certFile, "--cert-key", client.keyFile],
  ];
  await fails(publish([...args, "hello"]), /guest/);
  const { err } = await succeeds(publish([...args, "--cert-login", "hello"]));
  const { out } = await subscribe([...args, "--cert-login", "-n", 1, "--format", "body"]);
  assert.equal(out, "hello\n");
  assert.match((await succeeds(follow(err, /Created queue/))).err, /Deleted queue "jobs"/);
});
