/** The job failed: exit code 1. */
export class Failure extends Error {}

/** The command line is wrong: exit code 2. */
export class UsageError extends Error {}

/** The command line asks only for some text, such as the help: exit code 0. */
export class Answer extends Error {}
