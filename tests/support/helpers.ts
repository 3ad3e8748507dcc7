import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handle, pull } from "@warren/rx";

/** Waits until `condition` gives something truthy, and returns that. */
export async function until(condition, timeout = 30_000) {
  const deadline = Date.now() + timeout;
  while (true) {
    const result = await condition();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`Timed out waiting for ${condition}`);
    await sleep(5);
  }
}

export function numbers(count, first = 0) {
  return Array.from({ length: count }, (_, i) => first + i);
}

export function sorted(values) {
  return [...values].sort((a, b) => a - b);
}

/** Subscribes, and returns the array that the values go into. */
export function collect(source) {
  const values = [];
  source.subscribe((value) => values.push(value));
  return values;
}

export async function all(source) {
  const values = [];
  await source.forEach((value) => values.push(value));
  return values;
}

export function bodies(messages) {
  return messages.map((message) => message.body);
}

/** Publishes every value and waits for the confirms. */
export function fill(target, values, options) {
  const publisher = target.publisher(options);
  pull(values).subscribe(publisher);
  return publisher.done;
}

/** Takes and acknowledges `count` messages of a queue. */
export function takeFrom(queue, count) {
  return all(queue.consume({ limit: count }).pipe(handle((message) => message)));
}

export function depthBecomes(queue, depth) {
  return until(async () => await queue.depth() === depth);
}

/** A promise that the test resolves by hand, with `open()`. */
export function gate() {
  const { promise, resolve } = Promise.withResolvers();
  return Object.assign(promise, { open: resolve });
}

/** Checks that `promise` rejects with a WarrenError, and returns the error. */
export async function rejects(promise, code, pattern = /./) {
  const error = await promise.then(() => assert.fail(`Expected ${code}`), (error) => error);
  assert.equal(error.code, code, error.stack);
  assert.equal(error.name, "WarrenError");
  assert.match(error.message, pattern);
  return error;
}

/** Numbers from 0 to 1 that depend only on the seed. */
export function seededRandom(seed) {
  let state = seed % 2147483646 + 1;
  const next = () => (state = state * 48271 % 2147483647) / 2147483647;
  next();
  return next;
}
