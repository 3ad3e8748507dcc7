import { Buffer } from "node:buffer";
import { createHmac } from "node:crypto";

const KEY = crypto.randomUUID();
const base64url = (text) => Buffer.from(text).toString("base64url");

/** The lines of `rabbitmq.conf` for a broker that takes tokens as well as passwords. */
export const TOKEN_CONFIG = [
  "auth_backends.1 = internal",
  "auth_backends.2 = rabbit_auth_backend_oauth2",
  "auth_oauth2.resource_server_id = rabbitmq",
];

/** Has a broker trust `makeToken`. Its configuration file can't hold a symmetric key. */
export function trustTokens(broker) {
  const key = `#{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<"${
    base64url(KEY)
  }">>}`;
  const keys = `[{signing_keys, #{<<"test">> => {map, ${key}}}}]`;
  return broker.ctl(
    "eval",
    `application:set_env(rabbitmq_auth_backend_oauth2, key_config, ${keys}).`,
  );
}

/** A JWT that allows everything for at least `seconds`, and the time at which it `expires`. */
export function makeToken(seconds, key = KEY) {
  const exp = Math.ceil(Date.now() / 1000) + seconds;
  const scope = ["configure", "write", "read"].map((right) => `rabbitmq.${right}:*/*`);
  const signed = [
    { alg: "HS256", typ: "JWT", kid: "test" },
    { sub: "service", aud: ["rabbitmq"], jti: crypto.randomUUID(), scope, exp },
  ].map((part) => base64url(JSON.stringify(part))).join(".");
  const signature = createHmac("sha256", key).update(signed).digest("base64url");
  return { token: `${signed}.${signature}`, expires: exp * 1000 };
}
