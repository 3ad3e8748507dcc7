/** What kind of thing went wrong. Codes are stable; messages may be reworded. */
export type ErrorCode =
  | "INVALID_ARGUMENT"
  | "UNREACHABLE"
  | "LOGIN_REFUSED"
  | "VHOST_REFUSED"
  | "TLS_FAILED"
  | "PERMISSION_DENIED"
  | "FORBIDDEN"
  | "NOT_FOUND"
  | "MISMATCH"
  | "REJECTED"
  | "UNROUTABLE"
  | "UNENCODABLE"
  | "UNDECODABLE"
  | "BUFFER_FULL"
  | "UNTRACKED"
  | "TIMEOUT"
  | "UNCONFIRMED"
  | "ABORTED"
  | "CLOSED";

/** An error that trying again won't mend. Warren retries every other kind itself. */
export class WarrenError extends Error {
  /** What kind of thing went wrong. */
  readonly code: ErrorCode;

  /** Makes an error whose `message` names what failed and what to do. */
  constructor(code: ErrorCode, message: string, cause?: unknown) {
    super(message, cause === undefined ? undefined : { cause });
    this.name = "WarrenError";
    this.code = code;
  }
}

export function invalid(message: string): WarrenError {
  return new WarrenError("INVALID_ARGUMENT", message);
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is WarrenError {
  return error instanceof WarrenError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : inspect(error);
}

function inspect(value: unknown): string {
  try {
    return typeof value === "object" ? JSON.stringify(value) : String(value);
  } catch {
    return Object.prototype.toString.call(value);
  }
}

/** Quotes a name for an error message, cutting one that would swamp it. */
export function quote(name: string, max = 80): string {
  return JSON.stringify(name.length > max ? `${name.slice(0, max)}…` : name);
}

/** Refuses options that are given, but aren't whole numbers within the bounds. */
export function checkIntegers(options: Record<string, unknown>, min: number, max = Infinity): void {
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined) continue;
    if (typeof value === "number" && Math.floor(value) === value && value >= min && value <= max) {
      continue;
    }
    const range = max === Infinity ? `${min} or more` : `from ${min} to ${max}`;
    throw invalid(`${name} must be a whole number, ${range}; got ${inspect(value)}.`);
  }
}

/** Refuses a name or key that AMQP can't carry. */
export function checkName(what: string, name: string, { empty = false, max = 255 } = {}): void {
  if (typeof name !== "string" || (name === "" && !empty)) {
    throw invalid(`The ${what} must be a string${empty ? "" : " that isn't empty"}.`);
  }
  // A UTF-16 unit takes at most three bytes, so most names need no encoding.
  if (name.length * 3 > max && new TextEncoder().encode(name).length > max) {
    throw invalid(`The ${what} ${quote(name)} is too long: the limit is ${max} bytes of UTF-8.`);
  }
}
