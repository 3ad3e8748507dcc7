import assert from "node:assert/strict";
import { inspect } from "node:util";
import { firstValueFrom } from "rxjs";
import { connect } from "@warren/rx";
import { freePort } from "../../../tools/broker/mod.ts";
import { loopbackAddresses } from "../../../tools/broker/ports.ts";
import { open, unique } from "../../support/broker.ts";
import { makeAuthority, tlsConfig } from "../../support/certificates.ts";
import { rejects, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";

const PASSWORDS = ["p@ss", "12#b", "a/b", "100%", "%zz", "a:b?c d", "päss", "пароль🔑", "@#/%é@"];
const VHOSTS = ["shop", "/shop/eu", "50% café"];
const SECRET = "hunter2";

const folder = await Deno.makeTempDir({ prefix: "warren-tls-" });
const [ours, theirs] = [await makeAuthority(folder, "ours"), await makeAuthority(folder, "theirs")];
const tlsPort = freePort();
const broker = await privateBroker({
  users: [
    ...PASSWORDS.map((password, n) => ({ name: `user${n}`, password })),
    ...VHOSTS.map((vhost, n) => ({ name: `tenant${n}`, vhost })),
    { name: "zoë@example.com", password: "a%41" },
    { name: "alice", password: SECRET },
    { name: "rotated", password: SECRET },
  ],
  config: [
    ...tlsConfig(tlsPort, ours),
    "ssl_options.fail_if_no_peer_cert = true",
  ],
});
Deno.test.afterAll(() => Deno.remove(folder, { recursive: true }));

const host = `127.0.0.1:${broker.port}`;
const secureUrl = `amqps://alice:${SECRET}@localhost:${tlsPort}`;
const tls = { ca: ours.ca.cert, cert: ours.client.cert, key: ours.client.key };

async function assertWorks(url, options) {
  await using bus = await open(options, url);
  const news = bus.fanout(unique("news"), { durable: false });
  const next = firstValueFrom(news.listen());
  await news.publish("hello");
  assert.equal((await next).body, "hello");
}

function assertKeepsSecrets(value) {
  const everything = { depth: 20, showHidden: true, getters: true };
  const shown = [Deno.inspect(value, everything), inspect(value, everything), value.stack].join();
  assert.ok(!shown.includes(SECRET), shown);
  assert.ok(!shown.includes(tls.key.split("\n")[1]), shown);
}

/** A refusal that was retried would end as UNREACHABLE, so the code shows that it came at once. */
async function assertRefused(url, options, code, pattern) {
  assertKeepsSecrets(await rejects(connect(url, options), code, pattern));
}

Deno.test("a password with any characters works as typed in the URL", async () => {
  for (const [n, password] of PASSWORDS.entries()) {
    await assertWorks(`amqp://user${n}:${password}@${host}`);
  }
});

Deno.test("a percent-encoded user name and password are decoded once", async () => {
  for (const [n, password] of PASSWORDS.entries()) {
    await assertWorks(`amqp://user${n}:${encodeURIComponent(password)}@${host}`);
  }
  await assertWorks(`amqp://zo%C3%AB%40example.com:a%2541@${host}`);
});

Deno.test("a login in the options overrides the URL's, and is never decoded", async () => {
  const url = `amqp://nobody:wrong@${host}`;
  for (const [n, password] of PASSWORDS.entries()) {
    await assertWorks(url, { username: `user${n}`, password });
  }
  await assertWorks(url, { username: "zoë@example.com", password: "a%41" });
});

Deno.test("the URL's path chooses the vhost, and each vhost has its own queues", async () => {
  const name = unique("work");
  for (const [n, vhost] of VHOSTS.entries()) {
    await using bus = await open(
      {},
      `amqp://tenant${n}:secret@${host}/${encodeURIComponent(vhost)}`,
    );
    await rejects(bus.queue(name).depth(), "NOT_FOUND");
    await bus.queue(name, { type: "classic" }).publish(vhost);
  }
  for (const path of ["", "/", "//", "/%2F", "/%2f?heartbeat=5"]) {
    await assertWorks(`amqp://${host}${path}`);
  }
});

const hasIPv6 = loopbackAddresses().includes("::1");
Deno.test(`an IPv6 address works${hasIPv6 ? "" : " (skipped: there is no ::1 here)"}`, {
  ignore: !hasIPv6,
}, () => assertWorks(`amqp://user0:p@ss@[::1]:${broker.port}/`));

Deno.test("a wrong password or user fails at once, and names the user", async () => {
  const options = { username: "alice", password: `${SECRET}!` };
  await assertRefused(broker.url, options, "LOGIN_REFUSED", /"alice".*password/);
  await assertRefused(`amqp://bob:${SECRET}@${host}`, {}, "LOGIN_REFUSED", /"bob"/);
});

Deno.test("a missing or forbidden vhost fails at once, and is named", async () => {
  for (const vhost of ["nowhere", "shop"]) {
    const url = `amqp://alice:${SECRET}@${host}/${vhost}`;
    await assertRefused(url, {}, "VHOST_REFUSED", new RegExp(`"${vhost}".*"alice"`));
  }
});

Deno.test("a malformed URL is refused without being quoted", async () => {
  const login = `alice:${SECRET}`;
  for (
    const url of [
      `${login}@${host}`,
      `http://${login}@${host}`,
      `amqp:/${login}@${host}`,
      `amqp://${login}@${host}x`,
      `amqp://${login}@127.0.0.1:${broker.port + 65536}`,
      `amqp://${login}@${host}/a/b`,
      `amqp://${login}@${host}?heartbeat=soon`,
      `amqp://${host}?password=${SECRET}`,
      [broker.url, `${login}@${host}`],
    ]
  ) await assertRefused(url, {}, "INVALID_ARGUMENT", /URL|heartbeat/);
});

Deno.test("TLS works with a private authority and a client certificate", async () => {
  await assertWorks(secureUrl, { tls });
});

Deno.test("a broker's certificate from an unknown authority is refused by default", async () => {
  for (const ca of [undefined, theirs.ca.cert]) {
    await assertRefused(secureUrl, { tls: { ...tls, ca } }, "TLS_FAILED", /verify|issuer|signed/i);
  }
  await assertRefused(secureUrl, {}, "TLS_FAILED", /verify|issuer|signed/i);
});

Deno.test("a broker's certificate for another host name is refused", async () => {
  const url = secureUrl.replace("localhost", "127.0.0.1");
  await assertRefused(url, { tls }, "TLS_FAILED", /altnames|not valid for/);
});

Deno.test("a missing or untrusted client certificate fails at once", async () => {
  const { ca } = tls;
  const { cert, key } = theirs.client;
  await assertRefused(secureUrl, { tls: { ca } }, "TLS_FAILED", /certificate.?required/i);
  await assertRefused(secureUrl, { tls: { ca, cert, key } }, "TLS_FAILED", /certificate/);
});

Deno.test("a client key that is not the certificate's, or is no key, fails at once", async () => {
  for (const key of [theirs.client.key, ours.client.keyFile]) {
    await assertRefused(secureUrl, { tls: { ...tls, key } }, "TLS_FAILED", /key|certificate/i);
  }
});

Deno.test("an amqps URL for a plain port fails at once", async () => {
  await assertRefused(`amqps://alice:${SECRET}@${host}`, { tls }, "TLS_FAILED", /port/);
});

Deno.test("TLS options on a plain URL are refused, also for one node of several", async () => {
  const plain = `amqp://alice:${SECRET}@${host}`;
  for (const url of [plain, [secureUrl, plain]]) {
    await assertRefused(url, { tls }, "INVALID_ARGUMENT", /amqps:\/\//);
  }
});

Deno.test("a bus and what it gives out show no password and no key", async () => {
  await using bus = await open({ tls }, secureUrl);
  const news = bus.fanout(unique("news"));
  const [source, publisher] = [news.consume(unique("q")), news.publisher()];
  const next = firstValueFrom(source);
  await news.publish("hello");
  const delivery = await next;
  delivery.ack();
  const subscription = news.listen().subscribe(publisher);
  await bus.ready();
  [bus, news, bus.queue("work"), source, publisher, subscription, delivery].forEach(
    assertKeepsSecrets,
  );
  const dead = `amqp://alice:${SECRET}@127.0.0.1:${freePort()}`;
  await assertRefused(dead, { connectTimeout: 100 }, "UNREACHABLE");
});

Deno.test("a login that is refused on a reconnect is reported, and tried until it works", async () => {
  await using bus = await open({}, `amqp://rotated:${SECRET}@${host}`);
  await broker.ctl("change_password", "rotated", "other");
  await broker.ctl("close_all_connections", "rotation");
  await until(() => bus.saw("warning").length > 0);
  assert.match(bus.saw("warning")[0].message, /refused the login of "rotated"/);
  const sent = bus.fanout(unique("news")).publish("waits");
  await broker.ctl("change_password", "rotated", SECRET);
  await sent;
  await until(() => bus.state === "connected");
  assertKeepsSecrets(bus.seen);
});
