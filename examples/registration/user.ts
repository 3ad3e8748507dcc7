import { z } from "zod";

/** The body of `user.registered`. Warren checks it on the way out and on the way in. */
export const User = z.object({ email: z.email(), plan: z.enum(["free", "team"]) });
export type User = z.infer<typeof User>;
