import assert from "node:assert/strict";
import { inspect } from "node:util";
import { firstValueFrom } from "rxjs";
import { connect } from "@warren/rx";
import { freePort } from "../../../tools/broker/mod.ts";
import { open, unique } from "../../support/broker.ts";
import { CERTIFICATE_LOGIN, makeAuthority, tlsConfig } from "../../support/certificates.ts";
import { bodies, collect, rejects, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { makeToken, TOKEN_CONFIG, trustTokens } from "../../support/tokens.ts";
import { startWiretap } from "../../support/wiretap.ts";

const folder = await Deno.makeTempDir({ prefix: "warren-tls-" });
const { ca, server, client } = await makeAuthority(folder, "ours");
const tlsPort = freePort();
const broker = await privateBroker({
  plugins: ["rabbitmq_auth_mechanism_ssl", "rabbitmq_auth_backend_oauth2"],
  // The common name of the client's certificate, and the only user who may enter this vhost.
  users: [{ name: "ours client", vhost: "certified" }],
  config: [
    ...tlsConfig(tlsPort, { ca, server }),
    "ssl_options.fail_if_no_peer_cert = true",
    ...CERTIFICATE_LOGIN,
    ...TOKEN_CONFIG,
  ],
});
await trustTokens(broker);
Deno.test.afterAll(() => Deno.remove(folder, { recursive: true }));

const certified = `amqps://localhost:${tlsPort}/certified`;
const tls = { ca: ca.cert, cert: client.cert, key: client.key };

/** Uses a new exchange on both connections, since the broker remembers what it has allowed. */
async function assertWorks(bus) {
  const news = bus.fanout(unique("news"), { durable: false });
  const [heard] = await Promise.all([firstValueFrom(news.listen()), news.publish("hello")]);
  assert.equal(heard.body, "hello");
}

/** The broker compares whole seconds. */
function expiryOf({ expires }) {
  return until(() => Date.now() > expires + 1000);
}

Deno.test("a client certificate logs in with the external mechanism, and no password", async () => {
  await rejects(connect(certified, { tls }), "VHOST_REFUSED", /guest/);
  await using bus = await open({ tls, mechanism: "external" }, certified);
  await assertWorks(bus);
});

Deno.test("a URL can ask for the external mechanism", async () => {
  await using bus = await open({ tls }, `${certified}?auth_mechanism=external`);
  await assertWorks(bus);
});

Deno.test("a trusted certificate that names no user is refused at once", async () => {
  const stranger = { ca: ca.cert, cert: server.cert, key: server.key };
  const connecting = connect(certified, { tls: stranger, mechanism: "external" });
  const { message } = await rejects(connecting, "LOGIN_REFUSED");
  assert.doesNotMatch(message, /guest/);
});

Deno.test("the external mechanism without a certificate never falls back to guest", async () => {
  const connecting = connect(broker.url, { mechanism: "external" }).then((bus) => bus.close());
  await assert.rejects(connecting, { code: /^(INVALID_ARGUMENT|LOGIN_REFUSED)$/ });
});

Deno.test("a token works as a password until it expires", async () => {
  const issued = makeToken(2);
  await using bus = await open({ password: issued.token }, broker.url);
  await assertWorks(bus);
  await expiryOf(issued);
  await rejects(connect(broker.url, { password: issued.token }), "LOGIN_REFUSED");
});

Deno.test("a token that expires is renewed on both connections, which stay up", async () => {
  await using tap = await startWiretap(broker.port);
  const issued = [];
  const password = () => {
    issued.push(makeToken(3));
    return Promise.resolve(issued.at(-1).token);
  };
  await using bus = await open({ password }, tap.url);
  const news = bus.fanout(unique("news"), { durable: false });
  const heard = collect(news.listen());
  await news.publish("before");
  await expiryOf(issued.at(-1));

  const renewals = (dial) =>
    tap.sentOf("connection.update-secret").filter((frame) => frame.dial === dial).length;
  await until(() => renewals(0) >= 2 && renewals(1) >= 2 || tap.dials > 2);
  await assertWorks(bus);
  await news.publish("after");
  await until(() => heard.length === 2);
  assert.deepEqual([bodies(heard), tap.dials, bus.seen], [["before", "after"], 2, []]);
  assert.ok(issued.length < 30, `It asked for ${issued.length} tokens.`);
});

const mishaps = {
  "can't be fetched": () => Promise.reject(new Error("the issuer is down")),
  "is refused": () => makeToken(60, "another key").token,
};

for (const [mishap, spoil] of Object.entries(mishaps)) {
  Deno.test(`when a new token ${mishap}, the bus says so and goes on with the next`, async () => {
    const first = makeToken(2);
    let next = () => first.token;
    await using bus = await open({ password: () => next() }, broker.url);
    next = () => {
      next = () => makeToken(60).token;
      return spoil();
    };
    await expiryOf(first);
    await until(() => bus.state === "connected");
    await assertWorks(bus);
    assert.ok(bus.seen.some(({ type }) => type === "warning" || type === "disconnected"));
    // Every one of these tokens begins with the same header.
    assert.ok(!inspect(bus.seen, { depth: 10 }).includes(first.token.split(".")[0]));
  });
}

Deno.test("each connection says so when its token can't be fetched", async () => {
  const first = makeToken(2);
  let failures = 0;
  let next = () => first.token;
  await using bus = await open({ password: () => next() }, broker.url);
  next = () => failures++ < 2 ? Promise.reject(new Error("no issuer")) : makeToken(60).token;
  await until(() => failures > 2);
  assert.equal(bus.saw("warning").filter(({ message }) => /no issuer/.test(message)).length, 2);
});
