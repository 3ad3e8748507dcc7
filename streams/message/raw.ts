// A message as it is on the wire, and what the broker's and Warren's own headers say of its past.
import { header, type Table, withHeaders } from "./headers.ts";
import type { RawProperties } from "./properties.ts";

/** @internal */
export interface RawMessage {
  /** It shares its memory with other messages, so users only ever get copies. */
  content: Uint8Array;
  fields: {
    deliveryTag: number;
    redelivered: boolean;
    /** Of a fetched message, how many were behind it. */
    messageCount?: number;
    exchange: string;
    routingKey: string;
  };
  properties: RawProperties;
  /** Its size, or that of its body once that is inflated and decoded. */
  decodedBytes?: number;
}

/** A queue's name with this at its end is the name of its parked queue. */
export const PARKED_SUFFIX = ".parked";
/** The start of the name of everything that delayed messages wait in, and of their headers. */
export const DELAY_PREFIX = "warren.delay.";
/** The header that routes a delayed message when it is due. */
export const DELAY_TARGET = `${DELAY_PREFIX}to`;

/** The broker's note of one dead-lettering, in the `x-death` header. The latest comes first. */
export interface Death {
  reason: string;
  time: Date;
  exchange: string;
  "routing-keys": string[];
}

export function deathOf({ properties }: RawMessage): Death | undefined {
  return (header(properties.headers, "x-death") as unknown as Death[] | undefined)?.[0];
}

/** How often a quorum queue has delivered it before. A sender's stale header doesn't count. */
export function deliveryCount({ fields, properties }: RawMessage): number {
  return fields.redelivered ? Number(header(properties.headers, "x-delivery-count") ?? 0) : 0;
}

/** How often `retryLater` has postponed it. */
export function roundOf({ properties }: RawMessage): number {
  return Number(header(properties.headers, "x-retry-round") ?? 0);
}

/** Where a message was first published, before any parking, unparking or delay. */
export function originOf(raw: RawMessage): { exchange: string; key: string } {
  const { fields: { exchange, routingKey }, properties: { headers } } = raw;
  if (!headers || (exchange !== "" && !exchange.startsWith(DELAY_PREFIX))) {
    return { exchange, key: routingKey };
  }
  const key = header(headers, "x-original-routing-key");
  if (typeof key === "string") {
    return { exchange: `${header(headers, "x-original-exchange") ?? ""}`, key };
  }
  const death = routingKey.endsWith(PARKED_SUFFIX) ? deathOf(raw) : undefined;
  return { exchange: death?.exchange ?? exchange, key: death?.["routing-keys"]?.[0] ?? routingKey };
}

/** Like `originOf`, but it also looks behind someone else's dead-letter exchange. */
export function firstOriginOf(raw: RawMessage): { exchange: string; key: string } {
  const death = raw.properties.headers?.has(DELAY_TARGET) ? undefined : deathOf(raw);
  const key = death?.["routing-keys"]?.[0];
  const direct = key === undefined || raw.properties.headers!.has("x-original-routing-key");
  return direct ? originOf(raw) : { exchange: death!.exchange, key };
}

export function withOrigin(headers: Table | undefined, exchange: string, key: string): Table {
  return withHeaders(headers, { "x-original-exchange": exchange, "x-original-routing-key": key });
}

/** Headers that tell of one stay in one queue, or of the way there. */
const STALE =
  /^(x-((delivery|acquired)-count|stream-offset|retry-round|original-(exchange|routing-key))$|warren\.delay\.)/;
const DEATHS = /^x-(death$|(first|last)-death-)/;

/**
 * The headers for a copy of a message. What would act a second time is kept as `x-original-*`,
 * where it does nothing: routing by `CC`, the expiry, the check of the user id, and `x-death`, from
 * which the broker would infer a loop and drop the copy.
 */
export function copyHeaders({ headers, expiration, userId }: RawProperties): Table | undefined {
  if (!headers && expiration === undefined && userId === undefined) return undefined;
  const copy: Table = new Map();
  for (const [name, field] of headers ?? []) {
    if (name === "CC" || name === "BCC") copy.set(`x-original-${name.toLowerCase()}`, field);
    else if (DEATHS.test(name)) {
      // Waiting for a delay is no part of a message's history.
      if (!headers!.has(DELAY_TARGET)) copy.set(`x-original-${name.slice(2)}`, field);
    } else if (!STALE.test(name) && !copy.has(name)) copy.set(name, field);
  }
  return withHeaders(copy, { "x-original-expiration": expiration, "x-original-user-id": userId });
}
