// Each subscriber is an operator, so it runs on a queue or on `of(testDelivery(…))` alike.
import { pipe } from "rxjs";
import { type Delivery, handle, handleBatch, mapBody, where } from "@warren/rx";
import type { Providers } from "./providers.ts";
import type { Store } from "./store.ts";
import type { User } from "./user.ts";

type Registered = Delivery<User>;

/**
 * `by` makes a repeat wait for its original, or both would pass the check in `once`. Five failures in
 * a row most likely mean that the mail provider is down, so `pauseAfter` then spares the backlog.
 */
export function email(store: Store, providers: Providers) {
  return handle(
    (m: Registered) => store.once("email", m, () => providers.sendWelcome(m.body)),
    { concurrency: 8, by: (m) => m.id, pauseAfter: 5 },
  );
}

export function analytics(store: Store) {
  return handleBatch((batch: Registered[]) => store.addSignups(batch), { size: 100, within: 500 });
}

/** An upsert is harmless to repeat, so it needs no record. An outage is waited out, not parked. */
export function crm(providers: Providers) {
  return handle(
    (m: Registered) => providers.upsertContact(m.body),
    { concurrency: 4, attempts: Infinity },
  );
}

/**
 * A flag is published with an id of its own, the same for each repeat of the event, so whoever
 * reviews it can recognise a repeat too. Its body says which event it is about.
 */
export function fraud() {
  return pipe(
    where((m: Registered) => m.body.email.toLowerCase().endsWith("@throwaway.example.com")),
    mapBody(({ email }, m) => ({ registration: m.id, email, reason: "throwaway address" })),
  );
}

export function onboarding(store: Store, providers: Providers) {
  return pipe(
    where((m: Registered) => m.body.plan === "team"),
    handle((m) => store.once("onboarding", m, () => providers.createWorkspace(m.body))),
  );
}
