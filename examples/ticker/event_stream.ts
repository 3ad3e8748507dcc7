import type { Observable } from "rxjs";
import { handleLatest } from "@warren/rx";
import type { Price } from "./prices.ts";

/** Sends prices as Server-Sent Events, as fast as this client reads them, until it leaves. */
export function eventStream(prices: Observable<Price>): Response {
  const { readable, writable } = new TextEncoderStream();
  const writer = writable.getWriter();
  const send = (price: Price) => writer.write(`data: ${JSON.stringify(price)}\n\n`);

  // A write waits while the client isn't reading. Meanwhile only each pair's newest price is kept.
  const subscription = prices
    .pipe(handleLatest(send, { by: (price) => price.pair }))
    .subscribe({ error: (error) => writer.abort(error) });

  // Deno cancels the body when the client leaves, which fails the writer even on a quiet feed.
  writer.closed.catch(() => subscription.unsubscribe());

  return new Response(readable, {
    headers: { "content-type": "text/event-stream", "cache-control": "no-store" },
  });
}
