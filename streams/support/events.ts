import { messageOf } from "./errors.ts";
import { Subject } from "./rx.ts";

/** Something that happened on the bus. Each has a `message` that is fit for a log. */
export type BusEvent =
  & { message: string }
  & (
    | { type: "connected"; address: string }
    | { type: "disconnected"; error: unknown }
    | { type: "blocked"; reason: string }
    | { type: "unblocked" }
    | { type: "interrupted"; source: string; error: unknown }
    | { type: "gap"; exchange: string; from: Date; to: Date }
    | { type: "skipped"; exchange: string; id: string | undefined; error: unknown }
    | { type: "retrying"; source: string; id: string | undefined; attempt: number; error: unknown }
    | { type: "parked"; queue: string; id: string; reason: string }
    | { type: "stalled"; queue: string }
    | { type: "warning" }
  );

export type Report = (event: BusEvent) => void;

const QUIET_PERIOD = 5000;

/** Sends events to their subscribers or, while there are none, to the console. */
export class Reporter {
  readonly events: Subject<BusEvent> = new Subject();
  #warned = new Map<string, { at: number; omitted: number }>();

  report(event: BusEvent): void {
    if (this.events.observed) this.events.next(event);
    else this.#warn(event);
  }

  #warn(event: BusEvent): void {
    const { type, message } = event;
    const topic = `${type} ${"queue" in event ? event.queue : "source" in event && event.source}`;
    const last = this.#warned.get(topic);
    if (last && performance.now() - last.at < QUIET_PERIOD) return void last.omitted++;
    this.#warned.set(topic, { at: performance.now(), omitted: 0 });
    // Reasons can quote a body, which must not drive the terminal.
    const line = message.replace(/[\p{Cc}\u2028\u2029]+/gu, " ");
    const omitted = last?.omitted ? ` (and ${last.omitted} more ${type} events)` : "";
    console.warn("%s", `Warren: ${line}${omitted}`);
  }
}

/** Ends a user's stream. RxJS rethrows what a `finalize` throws, which must not stop Warren. */
export function endStream(end: () => void, report: Report | undefined): void {
  try {
    end();
  } catch (error) {
    if (!report) throw error;
    report({ type: "warning", message: `A stream's teardown threw: ${messageOf(error)}` });
  }
}
