import { clearTimeout, setTimeout } from "node:timers";
import { messageOf, quote } from "./errors.ts";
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
    | { type: "paused"; source: string; error: unknown }
    | { type: "resumed"; source: string }
    | { type: "stalled"; queue: string }
    | { type: "warning" }
  );

export type Report = (event: BusEvent) => void;

/** After an event is printed, others of its kind are only counted for this many milliseconds. */
const QUIET_PERIOD = 5000;

/** Sends events to their subscribers or, while there are none, to the console. */
export class Reporter {
  readonly events: Subject<BusEvent> = new Subject();
  /** For each kind of event that is being counted, the count and the way to end its quiet period. */
  #quiet = new Map<string, { omitted: number; end(): void }>();

  report(event: BusEvent): void {
    if (this.events.observed) return this.events.next(event);
    const { type, message } = event;
    const source = "queue" in event ? event.queue : "source" in event ? event.source : "";
    const kind = `${type} events${source && ` of ${quote(source)}`}`;
    const counting = this.#quiet.get(kind);
    if (counting) return void counting.omitted++;
    warn(message);
    const end = () => {
      clearTimeout(timer);
      this.#quiet.delete(kind);
      if (period.omitted > 0) warn(`Left out ${period.omitted} more ${kind}.`);
    };
    const [period, timer] = [{ omitted: 0, end }, setTimeout(end, QUIET_PERIOD).unref()];
    this.#quiet.set(kind, period);
  }

  close(): void {
    for (const period of this.#quiet.values()) period.end();
    endStream(() => this.events.complete(), () => {});
  }
}

function warn(message: string): void {
  // A reason can quote a body, which must not drive the terminal.
  console.warn("%s", `Warren: ${message.replace(/[\p{Cc}\u2028\u2029]+/gu, " ")}`);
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
