// Reads the broker's refusals, and turns those that will stand into errors that name the cause.
import { messageOf, quote, WarrenError } from "../support/errors.ts";
import type { Address } from "./address.ts";

/** The AMQP reply code of a broker's refusal. */
export function replyCode(error: unknown): unknown {
  return ((error instanceof WarrenError ? error.cause : error) as { code?: unknown })?.code;
}

/** The broker's own words, without amqplib's preamble. */
export function replyText(error: unknown): string {
  if (error instanceof WarrenError && replyCode(error)) error = error.cause;
  return /with message "(?:[A-Z_]+ - )?(.*)"$/s.exec(messageOf(error))?.[1] ?? messageOf(error);
}

const ADVICE: [refusal: RegExp, advice: string][] = [
  [/access to .* refused/, " Check the user's permissions."],
  [
    /^invalid arg 'x-(max-priority|queue-mode)'/,
    ' That argument needs a queue of type: "classic".',
  ],
];

/** Turns a refusal that will stand into a `WarrenError`, and leaves any other error as it is. */
export function explain(error: unknown, action: string): unknown {
  const code = replyCode(error);
  if (error instanceof WarrenError || (code !== 403 && code !== 405 && code !== 406)) return error;
  // A stream's replica starts a little later than its node, or than the stream itself.
  if (/does not have a running replica/.test(replyText(error))) return error;
  const [, advice = ""] = ADVICE.find(([refusal]) => refusal.test(replyText(error))) ?? [];
  const message = `Cannot ${action}: ${replyText(error)}.${advice}`;
  return new WarrenError(code === 403 ? "FORBIDDEN" : "REJECTED", message, error);
}

export function explainDial(error: unknown, address: Address): unknown {
  const { label, vhost, secure, mechanism } = address;
  const user = mechanism === "external" ? "the certificate's user" : quote(address.username);
  const said = `${replyCode(error)} ${messageOf(error)}`;
  const refusal = (code: WarrenError["code"], cause: string) =>
    new WarrenError(code, `Cannot connect to ${label}: ${cause}`, error);
  if (/ACCESS.REFUSED/.test(said)) {
    const advice = mechanism === "external" ? "" : " Check the password.";
    return refusal("LOGIN_REFUSED", `it refused the login of ${user}.${advice}`);
  }
  if (/SASL mechanism/.test(said)) return refusal("LOGIN_REFUSED", `${messageOf(error)}.`);
  if (/Expected ConnectionOpenOk/.test(said)) {
    // amqplib drops the broker's reason, so these three causes can't be told apart.
    const cause = `the vhost ${quote(vhost)} doesn't exist, ${user} may not use it, or a ` +
      "connection limit is reached (a bus takes two connections).";
    return refusal("VHOST_REFUSED", cause);
  }
  if (/EPERM|Requires net access/.test(said)) {
    return refusal("PERMISSION_DENIED", `Deno denied access. Run with --allow-net=${label}.`);
  }
  if (
    secure && !/ECONNRESET/.test(said) && /CERT|SSL|TLS|SIGNATURE|PEM|alert|corrupt/i.test(said)
  ) {
    const cause = `TLS failed (${messageOf(error)}). Check the port, the CA and the certificates.`;
    return refusal("TLS_FAILED", cause);
  }
  return error;
}

/** The broker has cancelled a consumer, and left its channel open. */
export class ConsumerCancelled extends Error {
  constructor(readonly hadDeliveries: boolean) {
    super(
      "the broker cancelled it, as it does when the queue is deleted" +
        (hadDeliveries ? " or a delivery outlasts the consumer timeout" : ""),
    );
  }
}

/**
 * Before RabbitMQ 4.3, the consumer timeout closes the channel. From 4.3 it cancels the consumer, as
 * deleting the queue does, but then no message comes again that could be taken for timed out.
 */
export function isConsumerTimeout(error: unknown): boolean {
  if (error instanceof ConsumerCancelled) return error.hadDeliveries;
  return replyCode(error) === 406 && /acknowledgement.* timed out/.test(replyText(error));
}

export function isStream(queue: string): WarrenError {
  const message =
    `Cannot consume from ${quote(queue)}: it is a stream, whose messages stay after ` +
    "they are read. Use bus.stream(name).read({ from }).";
  return new WarrenError("MISMATCH", message);
}
