// One event, five durable subscribers. Each has its own queue, so each could be its own process.
import { connect, json } from "@warren/rx";
import { api } from "./api.ts";
import { pretendProviders as providers } from "./providers.ts";
import { Store } from "./store.ts";
import { analytics, crm, email, fraud, onboarding } from "./subscribers.ts";
import { User } from "./user.ts";

// Disposal runs in reverse, so the bus lets its handlers finish while the store is still open.
using store = new Store(Deno.env.get("DATABASE") ?? "registration.db");
await using bus = await connect(Deno.env.get("AMQP_URL") ?? "amqp://localhost", {
  name: "registration",
  connectTimeout: Infinity,
});

const users = bus.topic("users", { codec: json(User) });
const registered = (queue: string) => users.consume(queue, { keys: "user.registered" });

registered("email").pipe(email(store, providers)).subscribe();
registered("analytics").pipe(analytics(store)).subscribe();
registered("crm").pipe(crm(providers)).subscribe();
registered("fraud").pipe(fraud()).subscribe(bus.queue("fraud.review").publisher());
registered("onboarding").pipe(onboarding(store, providers)).subscribe();
await bus.ready();

const port = Number(Deno.env.get("PORT") ?? 8001);
const server = Deno.serve({ hostname: "127.0.0.1", port }, api(bus, users));
Deno.addSignalListener("SIGTERM", () => server.shutdown());
Deno.addSignalListener("SIGINT", () => server.shutdown());

// Without this wait the module would end here, and dispose of the bus under a running server.
await server.finished;
