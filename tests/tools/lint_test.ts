import assert from "node:assert/strict";
import { globSync } from "node:fs";
import { join } from "node:path";
import { filter } from "rxjs";
import { handle } from "@warren/rx";
import plugin from "../../lint.ts";
import { open } from "../support/broker.ts";
import { queueOf } from "../support/fates.ts";
import { all, rejects } from "../support/helpers.ts";
import { root } from "../support/process.ts";

const IMPORTS = `
  import * as rx from "rxjs";
  import { bufferTime, concatMap, count, debounceTime, delay, distinct, filter, map } from "rxjs";
  import { merge, mergeMap, of, reduce, scan, share, tap, toArray } from "npm:rxjs@7";
  import { acknowledge, handle, handleBatch, mapBody, where } from "@warren/rx";`;
const HELPERS = `async function save(x) {} const send = async (x) => {}; function log(x) {}`;

const lint = (code) => Deno.lint.runPlugin(plugin, "main.ts", code);
const check = (code) => lint(`${IMPORTS}\n${HELPERS}\n${code}`);
const piped = (operators) => `q.consume().pipe(${operators}).subscribe();`;

const UNAWAITED = [
  piped("handle((m) => { save(m); })"),
  piped("handle(async (m) => { if (m.body) send(m); })"),
  piped("handle((m) => { save(m).then(log); })"),
  piped("handle((m) => { fetch(m.body); })"),
  piped("handleBatch((all) => { all.forEach(async (m) => await save(m)); })"),
  piped("tap(async (m) => await save(m)), handle(log)"),
  piped("handle(log), tap(save)"),
  `function work(m) { save(m); } const step = handle(work); ${piped("step")}`,
  `const jobs = merge(a.consume(), b.consume()); jobs.pipe(handle((m) => { save(m); }));`,
  `class A { async put() {} start() { ${piped("handle(() => { this.put(); })")} } }`,
];

const UNTRACKED = [
  ["filter((m) => m.body > 1), handle(log)", /where\(\)/],
  ["tap(log), rx.distinct(), handle(log)", /record ids/],
  ["map((m) => m.body), handle(log)", /mapBody/],
  ["map(({ body }) => body), handle(log)", /mapBody/],
  ["scan((sum, m) => sum + m.body, 0), handle(log)", /mapBody/],
  ["debounceTime(100), handle(log)", /listen\(\)/],
  ["concatMap(async (m) => await save(m.body)), handle(log)", /in the handler/],
  ["reduce((sum, m) => sum + m.body, 0), handle(log)", /in the handler/],
  ["handle((m) => m.body), filter(Boolean)", /where\(\)/],
  ["handle((m) => ({ n: m.body })), map(String), bufferTime(10)", /handleBatch/],
  ["handle(save), delay(10), handle(send)", /another handle/],
  [
    "handle((m) => { return `${m.body}`; }), mergeMap(async (x) => await save(x))",
    /another handle/,
  ],
];

const FINE = [
  piped("handle(async (m) => { await save(m); log(m); count(); return send(m); })"),
  piped("handle((m) => save(m))"),
  piped("handle((m) => { void save(m); bus.close(); out.publish(m); })"),
  piped("handle((m) => { const save = log; save(m); })"),
  piped("handle((m, { send }) => { for (const save of m.body) save(); send(); })"),
  piped("handle((m) => { const all = [save(m)]; return Promise.all(all); })"),
  piped("handle((m) => of(m).pipe(filter(Boolean), map((m) => m.body), delay(1)))"),
  piped("handle((m) => log(m)), count()"),
  piped("handle((m) => log(m)), toArray()"),
  piped("handle((m) => m.body), acknowledge(), filter(Boolean), tap(save), toArray()"),
  piped("handle((m) => m.body), mergeMap((x) => of(x, x))"),
  piped("filter((m) => m.body || m.ack()), handle(log)"),
  piped("tap((m) => m.ack()), debounceTime(10)"),
  piped("tap(async (m) => { await save(m); m.ack(); })"),
  piped("map((m) => m.body), acknowledge()"),
  piped("map((m) => m), concatMap(async (m) => (await save(m), m)), handle(log)"),
  piped("bufferTime(10), map((all) => all), handle(log)"),
  piped("share(), filter((m) => m.body), handle(log)"),
  piped("ownOperator(), filter((m) => m.body), handle((m) => { save(m); })"),
  "x.listen().pipe(tap(save), filter(Boolean), debounceTime(1), handle((m) => { save(m); }));",
  "x.read().pipe(map((m) => m.body), handle((m) => { save(m); }));",
  "const step = handle((m) => { save(m); }); save(1);",
  `{ const filter = where; ${piped("filter(Boolean), handle(log)")} }`,
];

Deno.test("the plugin reports work that nothing waits for", () => {
  for (const code of UNAWAITED) {
    assert.deepEqual(check(code).map(({ id }) => id), ["warren/unawaited-work"], code);
  }
});

Deno.test("the plugin reports an operator that would fail or stall, once, with advice", () => {
  for (const [operators, advice] of UNTRACKED) {
    const found = check(
      `const it = q.consume().pipe(${operators}); it.pipe(tap(log)).subscribe();`,
    );
    assert.deepEqual(found.map(({ id }) => id), ["warren/untracked-operator"], operators);
    assert.match(found[0].hint, advice);
  }
});

Deno.test("the plugin reports nothing that may be right", () => {
  for (const code of FINE) assert.deepEqual(check(code), [], code);
  assert.deepEqual(lint(`import { filter } from "rxjs"; ${piped("filter(Boolean)")}`), []);
});

Deno.test("the plugin's advice is the error's", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, [1]);
  const run = all(queue.consume().pipe(filter(() => false), handle(() => {})));
  const { message } = await rejects(run, "UNTRACKED");
  assert.ok(message.startsWith(check(piped("filter(Boolean), handle(log)"))[0].hint));
});

Deno.test("the plugin finds nothing in the examples, the docs and the doc comments", () => {
  const files = globSync(["*.{md,ts}", "docs/*.md", "streams/**/*.ts", "examples/*/*.ts"], {
    cwd: root,
  });
  let pipelines = 0;
  for (const file of files) {
    const text = Deno.readTextFileSync(join(root, file));
    const uncommented = file.endsWith(".ts") ? text.replace(/^ *\* ?/gm, "") : text;
    // A block of JavaScript is a fragment, and has no imports of its own.
    const blocks = [...uncommented.matchAll(/^```([tj]s)\n(.*?)^```/gms)]
      .map(([, language, code]) =>
        language === "js" && !/^import/m.test(code) ? IMPORTS + code : code
      );
    for (const code of file.startsWith("examples") ? [text] : blocks) {
      assert.deepEqual(lint(code).map(({ message }) => message), [], `${file}:\n${code}`);
      if (code.includes(".consume(")) pipelines++;
    }
  }
  assert.ok(pipelines > 20, `Only ${pipelines} were looked at`);
});
