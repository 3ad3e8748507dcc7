import assert from "node:assert/strict";
import { join } from "node:path";
import { root } from "./process.ts";

/** The code blocks under one heading of a page in docs/, pointed at the broker on `url`. */
export function codeUnder(page, heading, url = "amqp://localhost") {
  const sections = Deno.readTextFileSync(join(root, "docs", page)).split(/^#+ /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`));
  assert.ok(section, `${page} has no heading "${heading}"`);
  return [...section.matchAll(/^```[tj]s\n(.*?)^```/gms)]
    .map(([, code]) => code.replaceAll("amqp://localhost", url));
}
