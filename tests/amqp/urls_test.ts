import assert from "node:assert/strict";
import { inspect } from "node:util";
import { connect } from "@warren/rx";
import { open, port, unique } from "../support/broker.ts";
import { rejects, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";
import { startWiretap } from "../support/wiretap.ts";

const SECRET = "hunter2";

/** Connects and leaves at once, so that a URL that is wrongly accepted leaves nothing open. */
async function visit(url, options) {
  await (await connect(url, options)).close();
}

/** What a client settled on in its `connection.tune-ok`, on each of its connections. */
function tunings(tap) {
  return tap.sentOf("connection.tune-ok").map(({ fields }) => ({
    channels: fields.readUInt16BE(0),
    frame: fields.readUInt32BE(2),
    heartbeat: fields.readUInt16BE(6),
  }));
}

function sentLogin(tap, username, password) {
  // The login is followed by the locale, which begins with its length.
  const login = `\0${username}\0${password}\x05en_US`;
  return tap.sentOf("connection.start-ok").some(({ fields }) => fields.includes(login));
}

Deno.test("an @ in a vhost or a parameter never sends the login to what follows it", async () => {
  await using meant = await startWiretap(port), decoy = await startWiretap(port);
  for (const rest of ["/team@", "/team:blue@", "/?locale=en@", "?locale=en@"]) {
    const url = `amqp://app:${SECRET}@${meant.host}${rest}${decoy.host}`;
    const error = await visit(url).then(() => assert.fail("It connected."), (error) => error);
    assert.equal(decoy.dials, 0, `The login went to the host after ${rest}`);
    if (error.code !== "INVALID_ARGUMENT") assert.ok(sentLogin(meant, "app", SECRET), error.stack);
    assert.ok(!inspect(error).includes(SECRET));
  }
});

Deno.test("an @ in the vhost of a URL with no login doesn't choose the host either", async () => {
  await using meant = await startWiretap(port), decoy = await startWiretap(port);
  const error = await visit(`${meant.url}/team@${decoy.host}`).catch((error) => error);
  assert.equal(decoy.dials, 0);
  assert.match(error.code, /^(INVALID_ARGUMENT|VHOST_REFUSED)$/);
});

Deno.test("an escaped @ is part of the vhost", async () => {
  await using tap = await startWiretap(port);
  await rejects(visit(`amqp://guest:guest@${tap.host}/team%40prod`), "VHOST_REFUSED", /team@prod/);
});

for (const separator of [",", ";", ", "]) {
  Deno.test(`URLs that are joined by "${separator}" are the nodes of a cluster`, async () => {
    await using first = await startProxy(port), second = await startProxy(port);
    const urls = [first, second].map(({ url }) => url.replace("//", "//guest:guest@"));
    second.down();
    await using bus = await open({ connectTimeout: 5000 }, urls.join(separator));
    assert.equal(first.connections, 2);
    second.restore();
    first.down();
    await until(() => second.connections === 2 && bus.state === "connected");
    await bus.fanout(unique("news"), { durable: false }).publish("moved");
  });
}

Deno.test("a comma or a semicolon in a password doesn't make a list", async () => {
  await using tap = await startWiretap(port);
  for (const password of ["a,b", "a;b"]) {
    await rejects(visit(`amqp://app:${password}@${tap.host}`), "LOGIN_REFUSED");
    assert.ok(sentLogin(tap, "app", password), password);
  }
});

Deno.test("a list whose later entries have no scheme never becomes one password", async () => {
  await using first = await startWiretap(port), second = await startWiretap(port);
  for (const next of [`,${second.host}`, `;guest:guest@${second.host}`]) {
    await visit(`amqp://guest:guest@${first.host}${next}`)
      .catch((error) => assert.equal(error.code, "INVALID_ARGUMENT", error.stack));
  }
});

for (const [channels, frame] of [["channel_max", "frame_max"], ["channelMax", "frameMax"]]) {
  Deno.test(`${channels}, ${frame} and heartbeat in a URL reach the broker`, async () => {
    await using tap = await startWiretap(port);
    await visit(`${tap.url}/%2F?${channels}=50&${frame}=16384&heartbeat=7`);
    assert.deepEqual(tunings(tap), Array(2).fill({ channels: 50, frame: 16384, heartbeat: 7 }));
  });
}

Deno.test("a URL may name the usual locale and mechanism", async () => {
  await using tap = await startWiretap(port);
  await visit(`${tap.url}?locale=en_US&auth_mechanism=plain`);
  assert.ok(sentLogin(tap, "guest", "guest"));
});

Deno.test("connection_timeout in a URL bounds the wait for a broker that doesn't answer", async () => {
  await using proxy = await startProxy(port);
  proxy.freeze();
  // With the default of 10 s, the signal would come first.
  const signal = AbortSignal.timeout(8000);
  await rejects(visit(`${proxy.url}?connection_timeout=300`, { signal }), "UNREACHABLE");
});

Deno.test("a TLS parameter in a URL is refused, with the option to use", async () => {
  await using tap = await startWiretap(port);
  for (
    const parameter of [
      "cacertfile=ca.pem",
      "certfile=client.pem",
      "keyfile=client.key",
      "verify=verify_none",
      "server_name_indication=localhost",
    ]
  ) {
    const name = parameter.split("=")[0];
    const url = `amqps://app:${SECRET}@${tap.host}?${parameter}`;
    const { message } = await rejects(visit(url), "INVALID_ARGUMENT", /\btls\b/);
    assert.ok(message.includes(name) && !message.includes(SECRET), message);
  }
  assert.equal(tap.dials, 0);
});

Deno.test("an unknown parameter, or a value that can't be right, is refused by name", async () => {
  await using tap = await startWiretap(port);
  for (
    const [parameter, name] of [
      ["hartbeat=5", /hartbeat/],
      ["channel_max=many", /channel_?max/i],
      ["frameMax=-1", /frame_?max/i],
      ["connection_timeout=soon", /connect(ion_)?timeout/i],
      ["auth_mechanism=kerberos", /mechanism/],
    ]
  ) await rejects(visit(`${tap.url}?${parameter}`), "INVALID_ARGUMENT", name);
  assert.equal(tap.dials, 0);
});
