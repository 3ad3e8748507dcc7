// Commands that a script suggests. Each can be pasted into a shell, and reaches the same broker.
import { Buffer } from "node:buffer";
import { fileURLToPath } from "node:url";
import type { CommonFlags } from "./flags.ts";
import { escape } from "./terminal.ts";

/** A flag, and its value if it takes one. */
export type Argument = [flag: string, value?: string];

export function command({ name, urls, tls, certLogin }: CommonFlags, ...args: Argument[]): string {
  const { mainModule } = Deno;
  const script = mainModule.startsWith("file:") ? fileURLToPath(mainModule) : mainModule;
  const self = name ?? `deno run -NR --allow-env=AMQP_URL ${word(script)}`;
  const files = { "--ca": tls.ca, "--cert": tls.cert, "--cert-key": tls.key };
  const connection: Argument[] = [
    // Advice ends up in logs, where a password must not.
    ...urls.map((url): Argument => ["--url", url.includes("@") ? "URL" : url]),
    ...Object.entries(files).filter(([, path]) => path),
    ...certLogin ? [["--cert-login"] as Argument] : [],
  ];
  return [self, ...[...args, ...connection].map(spell)].join(" ");
}

function spell([flag, value]: Argument): string {
  if (value === undefined) return flag;
  // Only when it is joined to its flag is a value with a dash not taken for another flag.
  const joint = !value.startsWith("-") ? " " : flag.startsWith("--") ? "=" : "";
  return flag + joint + word(value);
}

/** Quotes text as one word of a shell command. */
function word(text: string): string {
  if (/^[\w./:-]+$/.test(text)) return text;
  if (escape(text) === text) return `'${text.replaceAll("'", "'\\''")}'`;
  return `$'${Buffer.from(text).toString("hex").replace(/../g, "\\x$&")}'`;
}
