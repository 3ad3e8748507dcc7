import assert from "node:assert/strict";
import { inspect } from "node:util";
import * as fc from "fast-check";
import { parseAddress } from "../../streams/amqp/address.ts";

const RUNS = { seed: 1, numRuns: 1000 };

const awkward = fc.constantFrom(..."@:/?#&=[]%+ \n\\1aä", "%41", "://", "?heartbeat=");
const texts = fc.oneof(fc.string({ unit: awkward }), fc.string({ unit: "grapheme" }));
const places = fc.constantFrom(
  ["broker", { hostname: "broker", port: 5672, vhost: "/" }],
  ["127.0.0.1:5673/", { hostname: "127.0.0.1", port: 5673, vhost: "/" }],
  ["[::1]:1/a%2Fb", { hostname: "::1", port: 1, vhost: "a/b" }],
  ["broker/prod?heartbeat=5", { hostname: "broker", port: 5672, vhost: "prod" }],
);

function read(url) {
  const { username, password, hostname, port, vhost } = parseAddress(url);
  return { username, password, hostname, port, vhost };
}

Deno.test("any escaped login comes out of a URL as it went in", () => {
  const property = fc.property(texts, texts, places, (username, password, [rest, place]) => {
    const login = [username, password].map(encodeURIComponent).join(":");
    assert.deepEqual(read(`amqp://${login}@${rest}`), { username, password, ...place });
  });
  return fc.assert(property, RUNS);
});

Deno.test("an unescaped password is read rightly, or refused if it could hold a host", () => {
  const property = fc.property(texts, places, (password, [rest, place]) => {
    const url = `amqp://app:${password.replaceAll("%", "%25")}@${rest}`;
    try {
      assert.deepEqual(read(url), { username: "app", password, ...place });
    } catch (error) {
      assert.equal(error.code, "INVALID_ARGUMENT");
      assert.match(password, /(@|^\d+).*[/?,;]/s);
    }
  });
  return fc.assert(property, RUNS);
});

Deno.test("however a URL is mistyped, its password is in no error and no label", () => {
  const schemes = fc.constantFrom("amqp://", "amqps://", "http://", "amqp:/", "amqp:", "");
  const rests = fc.oneof(texts, fc.constantFrom("broker:0", "broker:99999", "broker?x=1", "a/b/c"));
  const property = fc.property(schemes, texts, texts, rests, (scheme, before, after, rest) => {
    let shown;
    try {
      shown = parseAddress(`${scheme}app:${before}s3cret${after}@${rest}`).label;
    } catch (error) {
      assert.equal(error.code, "INVALID_ARGUMENT");
      shown = inspect(error, { depth: Infinity, showHidden: true });
    }
    assert.doesNotMatch(shown, /s3cret/);
  });
  return fc.assert(property, RUNS);
});
