import assert from "node:assert/strict";
import * as fc from "fast-check";
import { map, merge, mergeAll, Observable, share } from "rxjs";
import { handle, handleBatch, handleLatest } from "@warren/rx";
import { numbers, until } from "../support/helpers.ts";
import { manualSource } from "../support/source.ts";
import { manualTimers } from "../support/timers.ts";

const RUNS = { seed: 1, numRuns: 300 };
const ATTEMPTS = 3;
const UPSETS = { lose: 2, drain: 1, unsubscribe: 1 };

const weighted = (weights) =>
  fc.constantFrom(...Object.entries(weights).flatMap(([name, n]) => Array(n).fill(name)));

/** What befalls a pipeline, step by step. A task that arrives fails `failures` times in each stage. */
function scripts(upsets, failures = [0, 0, 0, 1, 2, Infinity]) {
  const step = fc.record({
    action: weighted({ arrive: 24, finish: 16, timer: 10, ...upsets }),
    choice: fc.nat(20),
    key: fc.constantFrom("a", "b", "c"),
    failures: fc.constantFrom(...failures),
    style: fc.constantFrom("value", "promise", "promise", "observable"),
  });
  return fc.array(step, { maxLength: 50, size: "max" });
}

const settings = fc.record({
  concurrency: fc.integer({ min: 1, max: 4 }),
  keyed: fc.boolean(),
  size: fc.option(fc.integer({ min: 1, max: 8 }), { freq: 2, nil: undefined }),
  prefetch: fc.constantFrom(3, 50),
});

/** Runs a script on the pipeline that `build` makes, then lets all the work come to its end. */
async function play(script, prefetch, build, send = "deliver") {
  using timers = manualTimers();
  const run = { tasks: [], running: [], faults: [], ended: undefined, stopped: false };
  // Operators catch what a handler throws, so a broken rule is noted and raised afterwards.
  run.expect = (truth, rule) => truth || run.faults.push(rule);
  const source = manualSource({ prefetch, durable: send === "deliver" }, (task, outcome) => {
    run.expect(!task.outcome, `${task.n} was settled twice`);
    run.expect(!task.lost, `${task.n} was settled on a lost channel`);
    Object.assign(task, { outcome, passedWhenSettled: [...task.passed] });
  });
  const subscription = build(source.messages, run).subscribe({
    error: (error) => run.ended = error,
    complete: () => run.ended = "complete",
  });
  const actions = {
    arrive({ key, failures, style }) {
      if (run.stopped || source.places() >= prefetch) return;
      const notes = {
        n: run.tasks.length,
        key,
        failures,
        style,
        passed: [],
        failed: {},
        alone: {},
      };
      // A function is no data, so a retry gets the same one, and not a copy without the notes.
      const task = Object.assign(() => {}, notes);
      run.tasks.push(task);
      source.deliver(task);
    },
    finish: ({ choice }) => run.running[choice % run.running.length]?.finish(),
    timer: ({ choice }) => timers.fire(choice),
    lose() {
      for (const task of run.tasks) task.lost ||= !task.outcome;
      source.loseChannel();
    },
    drain() {
      run.stopped = true;
      source.drain();
    },
    unsubscribe() {
      run.stopped = run.unsubscribed = true;
      subscription.unsubscribe();
    },
  };
  const perform = async (step) => {
    actions[step.action](step);
    await source.quiet();
    for (const { tasks, signal } of run.running) {
      const unwanted = !!run.unsubscribed || tasks.every((task) => task.lost);
      run.expect(signal.aborted === unwanted, `the signal of ${tasks[0].n} is wrong`);
    }
    if (send === "broadcast") run.expect(source.places() === 0, "a feed is being slowed");
  };

  for (const step of script) await perform(step);
  source.complete();
  for (let steps = 0; run.running.length + timers.size > 0; steps++) {
    assert.ok(steps < 2000, "the work never ends");
    await perform({ action: run.running.length > 0 ? "finish" : "timer", choice: 0 });
  }
  assert.deepEqual(run.faults, []);
  assert.deepEqual([source.holds(), source.places()], [0, 0], "a hold was never released");
  if (!run.unsubscribed) assert.equal(run.ended, "complete");
  return run;
}

/** One call of a handler, which ends at once or when the script says, as its first task has it. */
function work(run, stage, tasks, signal, result) {
  const call = { stage, tasks, signal };
  const leave = () => run.running = run.running.filter((other) => other !== call);
  const conclude = () => {
    leave();
    const bad = tasks.filter((task) => (task.failed[stage] ?? 0) < task.failures);
    for (const task of bad) task.failed[stage] = (task.failed[stage] ?? 0) + 1;
    if (bad.length > 0) {
      if (tasks.length === 1) bad[0].alone[stage] = (bad[0].alone[stage] ?? 0) + 1;
      if (run.stopped) { for (const task of bad) task.failedWhileStopping = true; }
      throw new Error(`${bad[0].n} is bad`);
    }
    for (const task of tasks) task.passed.push(stage);
    for (const task of tasks) task.void = signal.aborted;
    return result;
  };
  if (tasks[0].style === "value") return conclude();
  run.running.push(call);
  if (tasks[0].style === "promise") return new Promise((go) => call.finish = go).then(conclude);
  return new Observable((subscriber) => {
    call.finish = () => {
      try {
        subscriber.next(conclude());
        subscriber.complete();
      } catch (error) {
        subscriber.error(error);
      }
    };
    return leave;
  });
}

/** `handle` or, given a size, `handleBatch`, which checks the rules of scheduling at each call. */
function stage(run, name, { concurrency, keyed, size }, { after, emits = false } = {}) {
  const call = (messages, { signal }) => {
    const tasks = messages.map((message) => message.body);
    const [{ n, key }] = tasks;
    const others = run.running.filter((call) => call.stage === name);
    run.expect(others.length < concurrency, `${n} ran with no slot free`);
    run.expect(tasks.length <= (size ?? 1), `the batch of ${n} is too large`);
    run.expect(!tasks.some((task) => task.lost || task.outcome), `${n} ran though it was void`);
    run.expect(!tasks.some((task) => task.passed.includes(name)), `${n} ran after it succeeded`);
    if (keyed) {
      run.expect(tasks.every((task) => task.key === key), `the batch of ${n} mixes keys`);
      run.expect(!others.some((call) => call.tasks[0].key === key), `key ${key} ran twice at once`);
    }
    if (!after) run.expect(!run.stopped, `${n} started after the stop`);
    const arrivesInOrder = !after || (after.concurrency === 1 && !after.keyed);
    if (arrivesInOrder && (keyed || concurrency === 1)) {
      const due = run.tasks.filter((task) =>
        (!keyed || task.key === key) && !task.lost && !task.passed.includes(name) &&
        task.alone[name] !== ATTEMPTS && !(after && task.alone.a === ATTEMPTS)
      );
      run.expect(tasks.every((task, i) => task === due[i]), `${n} ran out of turn`);
    }
    return work(run, name, tasks, signal, emits ? messages : undefined);
  };
  const options = { concurrency, by: keyed ? (message) => message.body.key : undefined };
  return size
    ? handleBatch(call, { ...options, size })
    : handle((message, context) => call([message], context), options);
}

function assertSafe({ tasks }, stages) {
  for (const task of tasks.filter((task) => !task.lost)) {
    assert.match(`${task.outcome?.type}`, /^(acked|requeued|parked)$/, `${task.n} is unsettled`);
    if (task.outcome.type === "acked") assert.deepEqual(task.passedWhenSettled.toSorted(), stages);
    if (task.outcome.type === "parked") {
      assert.equal(task.failures, Infinity, `${task.n} was parked for a neighbour's fault`);
      assert.deepEqual(task.outcome, { type: "parked", reason: `${task.n} is bad`, attempts: 3 });
    }
  }
}

function assertOnlyBadParked({ tasks }) {
  assert.deepEqual(
    tasks.map((task) => task.outcome.type),
    tasks.map((task) => task.failures === Infinity ? "parked" : "acked"),
  );
}

const single = (settings) => (source, run) => source.pipe(stage(run, "a", settings));

/** The second stage gets a result, not the delivery, so only the emission's hold covers it. */
const chained = (a, b) => (source, run) =>
  source.pipe(
    stage(run, "a", a, { emits: true }),
    mergeAll(),
    map((message) => ({ body: message.body })),
    stage(run, "b", b, { after: a }),
  );

const shared = (a, b) => (source, run) => {
  const both = source.pipe(share());
  return merge(both.pipe(stage(run, "a", a)), both.pipe(stage(run, "b", b)));
};

Deno.test("left in peace, each bad value is parked alone and every other is acknowledged", () => {
  const property = fc.asyncProperty(scripts({}), settings, async (script, settings) => {
    const run = await play(script, settings.prefetch, single(settings));
    assertSafe(run, ["a"]);
    assertOnlyBadParked(run);
  });
  return fc.assert(property, RUNS);
});

Deno.test("through lost channels, draining and unsubscribing, exactly what finished is acknowledged", () => {
  const property = fc.asyncProperty(scripts(UPSETS), settings, async (script, settings) => {
    const run = await play(script, settings.prefetch, single(settings));
    assertSafe(run, ["a"]);
    for (const task of run.tasks.filter((task) => !task.lost)) {
      if (task.passed.length > 0) assert.equal(task.outcome.type, task.void ? "requeued" : "acked");
      if (task.failedWhileStopping) assert.equal(task.outcome.type, "requeued");
    }
    if (!run.stopped) assertOnlyBadParked({ tasks: run.tasks.filter((task) => !task.lost) });
  });
  return fc.assert(property, { ...RUNS, numRuns: 600 });
});

// A batch's results share one fate, so behind a batch no value is bad for good.
const passing = [0, 0, 1, 2];
const pairs = [
  ["two handlers in a row", (a, b) => chained({ ...a, size: undefined }, b)],
  ["a batch and a handler of its results", (a, b) => chained({ ...a, size: 3 }, b), passing],
  ["two handlers after share()", shared],
];

for (const [shape, build, failures] of pairs) {
  Deno.test(`with ${shape}, a delivery is acknowledged only when both are done`, () => {
    const script = fc.oneof(scripts({}, failures), scripts(UPSETS, failures));
    const property = fc.asyncProperty(script, settings, settings, async (script, a, b) => {
      const run = await play(script, a.prefetch, build(a, b));
      assertSafe(run, ["a", "b"]);
      if (!run.stopped) assertOnlyBadParked({ tasks: run.tasks.filter((task) => !task.lost) });
    });
    return fc.assert(property, { ...RUNS, numRuns: 1000 });
  });
}

Deno.test("handleLatest always starts on a key's newest value, ends on its last, and slows nothing", () => {
  const script = scripts({ drain: 1, unsubscribe: 1 }, [0]);
  const property = fc.asyncProperty(script, settings, async (script, { concurrency, keyed }) => {
    const keyOf = (task) => keyed ? task.key : "all";
    const newest = (run, task) => run.tasks.findLast((other) => keyOf(other) === keyOf(task));
    const latest = (source, run) =>
      source.pipe(handleLatest(({ body: task }, { signal }) => {
        const rivals = run.running.filter((call) => keyOf(call.tasks[0]) === keyOf(task));
        run.expect(run.running.length < concurrency, `${task.n} ran with no slot free`);
        run.expect(rivals.length === 0, `the key of ${task.n} ran twice at once`);
        run.expect(task === newest(run, task), `${task.n} is stale`);
        run.expect(task.passed.length === 0, `${task.n} ran twice`);
        run.expect(!run.stopped, `${task.n} started after the stop`);
        return work(run, "a", [task], signal);
      }, { concurrency, by: (message) => keyOf(message.body) }));
    const run = await play(script, 1, latest, "broadcast");
    if (run.stopped) return;
    for (const task of run.tasks) assert.deepEqual(newest(run, task).passed, ["a"]);
  });
  return fc.assert(property, RUNS);
});

Deno.test("a large batch in which every value is bad is parked to the last", async () => {
  const insert = () => {
    throw new Error("no such table");
  };
  for (const size of [1000, 2000, 5000]) {
    const reasons = [];
    const source = manualSource(
      { prefetch: size },
      (_body, outcome) => reasons.push(outcome.reason),
    );
    source.messages.pipe(handleBatch(insert, { size, attempts: 1 })).subscribe();
    numbers(size).forEach(source.deliver);
    await until(() => reasons.length === size && source.holds() === 0);
    assert.deepEqual([reasons.length, source.holds()], [size, 0]);
    assert.deepEqual(new Set(reasons), new Set(["no such table"]));
  }
});
