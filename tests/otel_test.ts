import assert from "node:assert/strict";
import { unique, url } from "./support/broker.ts";
import { startCollector } from "./support/collector.ts";
import { until } from "./support/helpers.ts";
import { start } from "./support/process.ts";

function deno(command, name, args, env) {
  const program = `tests/programs/${name}.ts`;
  return start(Deno.execPath(), [...command, "--config", "tests/deno.json", program, ...args], {
    env,
  });
}

/** Posts orders to the traced service, and gives its spans once `last` is among them. */
async function trace(style, orders, last = "process shipments") {
  await using collector = startCollector();
  const prefix = unique("shop");
  await using service = deno(["run", "-A"], "traced", [url, prefix, style], collector.env);
  const printed = () => service.out.split("\n").slice(0, -1).map((line) => JSON.parse(line));
  const { port } = await until(() => printed()[0] ?? assert.doesNotMatch(service.err, /error/));
  const receipts = [];
  for (const order of orders) {
    const init = { method: "POST", body: JSON.stringify(order) };
    receipts.push(await (await fetch(`http://127.0.0.1:${port}`, init)).json());
  }
  const spans = () => JSON.parse(JSON.stringify(collector.spans).replaceAll(`${prefix}.`, ""));
  await until(() => spans().some((span) => span.name === last));
  assert.equal((await service.kill("SIGTERM")).code, 0, service.err);
  const named = (name) => spans().filter((span) => span.name === name);
  /** The span's ancestors and itself, from the root of its trace. */
  const lineage = (span) => {
    const parent = spans().find(({ id, trace }) => id === span.parent && trace === span.trace);
    return [...span.parent ? lineage(parent) : [], `${span.kind}: ${span.name}`];
  };
  return { spans: spans(), named, lineage, receipts, traceparent: printed()[1]?.traceparent };
}

for (const style of ["mapBody", "handle", "observable"]) {
  const how = style === "observable" ? "a handler's Observable" : style;
  Deno.test(`one trace runs from an HTTP request, through a relay with ${how}, to a handler`, async () => {
    const { spans, named, lineage, traceparent } = await trace(style, [{}]);
    const expected = [
      "server: POST",
      "producer: publish orders",
      ...style === "mapBody" ? [] : ["consumer: process packing"],
      "producer: publish shipments",
      "consumer: process shipments",
      "internal: load van",
    ];
    assert.deepEqual(lineage(named("load van")[0]), expected);
    assert.equal(spans.length, expected.length);
    assert.deepEqual(spans.filter((span) => span.error !== undefined), []);
    const [sent] = named("publish shipments");
    assert.equal(traceparent, `00-${sent.trace}-${sent.id}-01`);
  });
}

Deno.test("spans follow the messaging conventions, and each failed attempt is an error", async () => {
  const { named, receipts } = await trace("handle", [{ failures: 2 }], "load van");
  const message = {
    "messaging.system": "rabbitmq",
    "messaging.message.id": receipts[0].id,
    "messaging.rabbitmq.destination.routing_key": "order.paid",
  };
  assert.deepEqual(named("publish orders")[0].attributes, {
    ...message,
    "messaging.operation.name": "publish",
    "messaging.operation.type": "send",
    "messaging.destination.name": "orders",
    "messaging.message.body.size": '{"failures":2}'.length,
  });
  assert.deepEqual(named("process packing")[0].attributes, {
    ...message,
    "messaging.operation.name": "process",
    "messaging.operation.type": "process",
    "messaging.destination.name": "packing",
  });
  const [{ id: sent }] = named("publish shipments");
  assert.deepEqual(
    named("process shipments").map((s) => [s.parent, s.error, s.attributes["error.type"]]),
    [[sent, "no van", "RangeError"], [sent, "no van", "RangeError"], [sent, undefined, undefined]],
  );
});

Deno.test("a publish that fails is an error in its request's trace, with Warren's code", async () => {
  const { named, lineage } = await trace("handle", [{ astray: true }], "POST");
  const [span] = named("publish missing");
  assert.deepEqual(lineage(span), ["server: POST", "producer: publish missing"]);
  assert.equal(span.attributes["error.type"], "NOT_FOUND");
  assert.match(span.error, /no exchange "missing"/);
});

Deno.test("a batch starts a trace of its own, linked to the publish of each message", async () => {
  const { named, lineage } = await trace("batch", [{}, {}]);
  const [batch] = named("process packing");
  assert.deepEqual(batch.links, named("publish orders").map((span) => span.id));
  assert.equal(batch.attributes["messaging.batch.message_count"], 2);
  assert.deepEqual(lineage(named("process shipments")[0]), [
    "consumer: process packing",
    "producer: publish shipments",
    "consumer: process shipments",
  ]);
});

Deno.test("a program that doesn't import @warren/rx/otel loads none of it, and adds no header", async () => {
  const importsOf = async (name) => {
    const { modules } = JSON.parse((await deno(["info", "--json"], name, []).ended).out);
    return modules.map((module) => module.specifier).join("\n");
  };
  assert.match(await importsOf("traced"), /@opentelemetry/);
  assert.doesNotMatch(await importsOf("untraced"), /@opentelemetry|otel\.ts/);
  await using collector = startCollector();
  const run = deno(["run", "-A"], "untraced", [url, unique("plain")], collector.env);
  const { out, err } = await run.ended;
  assert.deepEqual([out, collector.spans], ["{}\n", []], err);
});
