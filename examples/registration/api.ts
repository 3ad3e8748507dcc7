import { z } from "zod";
import type { Bus, Target } from "@warren/rx";
import { metrics } from "./metrics.ts";
import { User } from "./user.ts";

/** Serves `POST /users`, `/healthz` and `/metrics`. */
export function api(bus: Bus, users: Target<User>): (request: Request) => Promise<Response> {
  return async (request) => {
    switch (`${request.method} ${new URL(request.url).pathname}`) {
      case "POST /users":
        return await register(request, users);
      case "GET /healthz": {
        // A broker alarm leaves the subscribers at work, but no registration can be published.
        const health = bus.health();
        const status = health.ok && health.state !== "blocked" ? 200 : 503;
        return Response.json(health, { status });
      }
      case "GET /metrics":
        return new Response(await metrics(bus));
      default:
        return Response.json({ error: "Not found." }, { status: 404 });
    }
  };
}

const Registration = z.object({
  user: User,
  idempotencyKey: z.string().min(1).max(100).optional(),
});

async function register(request: Request, users: Target<User>): Promise<Response> {
  const { data, error } = Registration.safeParse({
    user: await request.json().catch(() => undefined),
    idempotencyKey: request.headers.get("idempotency-key") ?? undefined,
  });
  if (error) return Response.json({ error: z.prettifyError(error) }, { status: 400 });

  try {
    // The client's key becomes the message id, so a retried request is a repeat of one message.
    const { id } = await users.publish(data.user, {
      key: "user.registered",
      id: data.idempotencyKey,
      signal: AbortSignal.timeout(5000),
    });
    return Response.json({ id }, { status: 202 });
  } catch (error) {
    console.error(error);
    return Response.json({ error: "Not confirmed. Try again with the same key." }, { status: 503 });
  }
}
