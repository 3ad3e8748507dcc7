import { setTimeout as sleep } from "node:timers/promises";
import type { User } from "./user.ts";

/** The outside systems that the subscribers call. */
export interface Providers {
  sendWelcome(user: User): Promise<void>;
  upsertContact(user: User): Promise<void>;
  createWorkspace(user: User): Promise<void>;
}

/** Like a remote call, it takes effect some time before its answer arrives. */
async function pretend(action: string): Promise<void> {
  console.log(action);
  await sleep(200);
}

export const pretendProviders: Providers = {
  sendWelcome: ({ email }) => pretend(`email: welcomed ${email}`),
  upsertContact: ({ email, plan }) => pretend(`crm: ${email} is on the ${plan} plan`),
  createWorkspace: ({ email }) => pretend(`onboarding: made a workspace for ${email}`),
};
