// What the scripts leave on the broker: each thing is announced, with the command that undoes it.
import type { Bindings, Bus } from "../mod.ts";
import { type Argument, command } from "./advice.ts";
import { Failure } from "./exit.ts";
import type { CommonFlags } from "./flags.ts";
import { note, quote } from "./terminal.ts";

interface Thing {
  exists(): Promise<boolean>;
  news: string;
}

/**
 * Notes which of the things that the flags name are missing. The function that it gives announces
 * those that have appeared since, each once.
 */
export async function watchCreations(
  bus: Bus,
  flags: CommonFlags & { delay?: number; exec?: string },
): Promise<() => Promise<void>> {
  const { exchange, queue, tutorial, delay, exec } = flags;
  const thing = (kind: "exchange" | "queue", name: string, more = ""): Thing => ({
    exists: () => bus[kind](name).exists(),
    news: `Created ${kind} ${quote(name)}${more}. To undo: ` +
      command(flags, [`-${kind[0]}`, name], ["--delete"]),
  });
  const missing = new Set<Thing>();
  const watch = async (it: Thing) => !await it.exists() && missing.add(it);
  const tell = (it: Thing) => missing.delete(it) && note(it.news);
  if (exchange && !tutorial) await watch(thing("exchange", exchange.name));
  if (queue) {
    const { name, durable, type, plain } = queue;
    const parked = bus.queue(name, queue).parkedName;
    const parks = parked && durable && type !== "classic" && !plain;
    const isNew = await watch(thing("queue", name, parks ? ` and ${quote(parked)}` : ""));
    // A queue that is someone else's gets its parked queue when a message first fails.
    const it = parked && (exec || exchange) && !(isNew && parks) && thing("queue", parked);
    if (it && await watch(it)) {
      bus.events.subscribe(({ type }) => type === "parked" && tell(it));
    }
  }
  if (delay) {
    await watch({
      exists: () => bus.queue("warren.delay.1").exists(),
      news: "Created the queues and exchanges warren.delay.*, which all delayed messages share.",
    });
  }
  return async () => {
    for (const it of missing) {
      if (bus.state !== "reconnecting" && await it.exists().catch(() => false)) tell(it);
    }
  };
}

/** AMQP doesn't tell whether a binding is new, so every durable one is announced. */
export function announceBinding(flags: CommonFlags, { keys, headers, match }: Bindings): void {
  const [exchange, queue] = [flags.exchange!.name, flags.queue!.name];
  const undo = command(
    flags,
    ["-e", exchange],
    ...[keys ?? []].flat().map((key): Argument => ["-k", key]),
    ...Object.entries(headers ?? {}).map(([name, value]): Argument => ["-H", `${name}=${value}`]),
    ...match ? [["--match", match] as Argument] : [],
    ["-q", queue],
    ["--unbind"],
  );
  note(`Queue ${quote(queue)} stays bound to exchange ${quote(exchange)}. To undo: ${undo}`);
}

export async function mustExist(
  bus: Bus,
  kind: "exchange" | "queue" | "stream",
  name: string,
  advice = "Check the name and vhost.",
): Promise<void> {
  if (!await bus[kind](name).exists()) {
    throw new Failure(`There is no ${kind} ${quote(name)}. ${advice}`);
  }
}

/** Refuses a target that is missing, where a mistyped name would swallow the messages. */
export function checkTarget(bus: Bus, { exchange, queue }: CommonFlags): Promise<void> {
  return queue
    ? mustExist(bus, "queue", queue.name, "Check the name, or add --create.")
    : mustExist(bus, "exchange", exchange!.name, "For a queue type -q, or create it with -t.");
}

export async function remove(bus: Bus, { exchange, queue }: CommonFlags): Promise<void> {
  const [kind, { name }] = queue ? ["queue", queue] as const : ["exchange", exchange!] as const;
  await mustExist(bus, kind, name);
  await (queue
    ? bus.queue(name).delete({ ifEmpty: true })
    : bus.exchange(name).delete({ ifUnused: true }));
  note(`Deleted ${kind} ${quote(name)}.`);
  const parked = queue && bus.queue(name).parkedName;
  if (parked && await Promise.try(() => bus.queue(parked).exists()).catch(() => false)) {
    note(`Kept queue ${quote(parked)}, which holds messages.`);
  }
}

export async function unbind(bus: Bus, flags: CommonFlags, bindings: Bindings): Promise<void> {
  const [exchange, queue] = [flags.exchange!.name, flags.queue!.name];
  await mustExist(bus, "exchange", exchange);
  await mustExist(bus, "queue", queue);
  await bus.exchange(exchange).unbind(queue, bindings);
  note(`Removed that binding of ${quote(queue)} to ${quote(exchange)}, if it had it.`);
}
