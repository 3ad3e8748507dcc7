import { z } from "zod";
import type { Bus, Target } from "@warren/rx";
import { User } from "./user.ts";

/** Serves `POST /users` and `/healthz`. */
export function api(bus: Bus, users: Target<User>): (request: Request) => Promise<Response> {
  return async (request) => {
    switch (`${request.method} ${new URL(request.url).pathname}`) {
      case "POST /users":
        return await register(request, users);
      case "GET /healthz": {
        const status = bus.state === "connected" ? 200 : 503;
        return Response.json({ state: bus.state, ...bus.stats() }, { status });
      }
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
