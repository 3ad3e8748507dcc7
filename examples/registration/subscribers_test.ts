import assert from "node:assert/strict";
import { lastValueFrom, of, toArray } from "rxjs";
import { testDelivery } from "@warren/rx/testing";
import type { Providers } from "./providers.ts";
import { Store } from "./store.ts";
import { email, fraud } from "./subscribers.ts";
import type { User } from "./user.ts";

const user: User = { email: "new@example.com", plan: "free" };

function mailer(sendWelcome: Providers["sendWelcome"]): Providers {
  return { sendWelcome, upsertContact: () => assert.fail(), createWorkspace: () => assert.fail() };
}

Deno.test("an event that arrives twice sends one email, and both are acknowledged", async () => {
  using store = new Store(":memory:");
  const sent: User[] = [];
  const providers = mailer((to) => Promise.resolve(void sent.push(to)));
  const [first, repeat] = [testDelivery(user, { id: "1" }), testDelivery(user, { id: "1" })];

  of(first, repeat).pipe(email(store, providers)).subscribe();

  assert.deepEqual(await first.outcome, { type: "acked" });
  assert.deepEqual(await repeat.outcome, { type: "acked" });
  assert.deepEqual(sent, [user]);
});

Deno.test("an email that keeps failing is parked with the reason", async () => {
  using store = new Store(":memory:");
  const providers = mailer(() => Promise.reject(new Error("No such mailbox")));
  const event = testDelivery(user);

  of(event).pipe(email(store, providers)).subscribe();

  assert.deepEqual(await event.outcome, { type: "parked", reason: "No such mailbox", attempts: 3 });
});

Deno.test("fraud flags a throwaway address and acknowledges an ordinary one", async () => {
  const ordinary = testDelivery(user);
  const suspect = testDelivery({ ...user, email: "new@throwaway.example.com" });

  const flagged = await lastValueFrom(of(ordinary, suspect).pipe(fraud(), toArray()));

  assert.deepEqual(flagged.map((m) => m.body.registration), [suspect.id]);
  assert.deepEqual(await ordinary.outcome, { type: "acked" });
});
