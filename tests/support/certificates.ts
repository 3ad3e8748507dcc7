import assert from "node:assert/strict";
import { join } from "node:path";
import { loopbackAddresses } from "../../tools/broker/ports.ts";
import { start } from "./process.ts";

/**
 * Makes a private certificate authority in `folder`, with a certificate for a broker at `localhost`
 * and one for a client. Each is `{ cert, key }` as PEM text, and `{ certFile, keyFile }`.
 */
export async function makeAuthority(folder, name) {
  const issue = async (role, issuer, ...extensions) => {
    const [certFile, keyFile] = ["crt", "key"].map((end) => join(folder, `${name}-${role}.${end}`));
    const { code, err } = await start("openssl", [
      ...["req", "-x509", "-config", "/dev/null", "-days", "2", "-subj", `/CN=${name} ${role}`],
      ...["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"],
      ...["-out", certFile, "-keyout", keyFile],
      ...issuer ? ["-CA", issuer.certFile, "-CAkey", issuer.keyFile] : [],
      ...extensions.flatMap((extension) => ["-addext", extension]),
    ]).ended;
    assert.equal(code, 0, err);
    const [cert, key] = [certFile, keyFile].map((file) => Deno.readTextFileSync(file));
    return { cert, key, certFile, keyFile };
  };
  const ca = await issue("ca", undefined, "basicConstraints=critical,CA:TRUE");
  const server = await issue("server", ca, "subjectAltName=DNS:localhost");
  const client = await issue("client", ca, "extendedKeyUsage=clientAuth");
  return { ca, server, client };
}

/** The lines of `rabbitmq.conf` for a TLS listener that verifies the certificates of clients. */
export function tlsConfig(port, { ca, server }) {
  return [
    ...loopbackAddresses().map((address, n) => `listeners.ssl.${n + 1} = ${address}:${port}`),
    `ssl_options.cacertfile = ${ca.certFile}`,
    `ssl_options.certfile = ${server.certFile}`,
    `ssl_options.keyfile = ${server.keyFile}`,
    "ssl_options.verify = verify_peer",
  ];
}

/** The further lines that let a client log in by its certificate's common name. */
export const CERTIFICATE_LOGIN = [
  "ssl_cert_login_from = common_name",
  "auth_mechanisms.1 = PLAIN",
  "auth_mechanisms.2 = EXTERNAL",
];
