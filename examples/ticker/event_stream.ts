import type { Observable } from "rxjs";
import { handleLatest } from "@warren/rx";
import type { Quote } from "./board.ts";

/** A price, or whether the server can receive prices and which pairs it knows. */
export type Update =
  | { type: "price" } & Quote
  | { type: "status"; connected: boolean; pairs: string[] };

function format(update: Update): string {
  // An age, unlike a time, doesn't depend on the browser's clock being right.
  const data = update.type === "price"
    ? { ...update.price, age: Date.now() - update.time }
    : { connected: update.connected, pairs: update.pairs };
  return `event: ${update.type}\ndata: ${JSON.stringify(data)}\n\n`;
}

/** Sends updates as Server-Sent Events, as fast as this client reads them, until it leaves. */
export function eventStream(updates: Observable<Update>): Response {
  const { readable, writable } = new TextEncoderStream();
  const writer = writable.getWriter();
  const send = (update: Update) => writer.write(format(update));

  // A write waits while the client isn't reading. Meanwhile only each pair's newest price is kept,
  // and the newest status, whose key is the one name that no pair can have.
  const subscription = updates
    .pipe(handleLatest(send, { by: (update) => update.type === "price" ? update.price.pair : "" }))
    .subscribe({ error: (error) => writer.abort(error) });

  // Deno cancels the body when the client leaves, which fails the writer even on a quiet feed.
  writer.closed.catch(() => subscription.unsubscribe());

  return new Response(readable, {
    headers: { "content-type": "text/event-stream", "cache-control": "no-store" },
  });
}
