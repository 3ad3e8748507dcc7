/** The job failed: exit code 1. */
export class Failure extends Error {}

/** The command line is wrong: exit code 2. */
export class UsageError extends Error {}

/** The command line asks only for some text, such as the help: exit code 0. */
export class Answer extends Error {}

const controller = new AbortController();

/** Aborts when the job must end early. Its reason is a `Failure` if that is an error. */
export const stopped: AbortSignal = controller.signal;

/** Ends the job early. What is being handled goes back to its queue, and isn't parked. */
export function stop(failure?: Failure): void {
  controller.abort(failure);
}
