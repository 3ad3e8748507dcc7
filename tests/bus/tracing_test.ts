import assert from "node:assert/strict";
import { port as brokerPort, unique, url } from "../support/broker.ts";
import { startCollector } from "../support/collector.ts";
import { until } from "../support/helpers.ts";
import { start } from "../support/process.ts";

function deno(command, name, args, env) {
  const program = `tests/programs/${name}.ts`;
  return start(Deno.execPath(), [...command, "--config", "tests/deno.json", program, ...args], {
    env,
  });
}

/** Posts orders to the traced service, and gives its spans once one is named `last`. */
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
    // A forwarded message keeps the exchange and key that it was published with.
    const forwarded = style !== "handle";
    const last = `process ${forwarded ? "orders:order.paid:" : ""}shipments`;
    const { spans, named, lineage, traceparent } = await trace(style, [{}], last);
    const expected = [
      "server: POST",
      "producer: publish orders:order.paid",
      ...style === "mapBody" ? [] : ["consumer: process orders:order.paid:packing"],
      "producer: publish shipments",
      `consumer: ${last}`,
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
  const order = { failures: 2, conversation: "basket-7" };
  const { named, receipts } = await trace("handle", [order], "load van");
  const message = {
    "messaging.system": "rabbitmq",
    "messaging.message.id": receipts[0].id,
    "messaging.message.conversation_id": "basket-7",
    "messaging.rabbitmq.destination.routing_key": "order.paid",
    "server.address": new URL(url).hostname,
    "server.port": brokerPort,
  };
  assert.deepEqual(named("publish orders:order.paid")[0].attributes, {
    ...message,
    "messaging.operation.name": "publish",
    "messaging.operation.type": "send",
    "messaging.destination.name": "orders:order.paid",
    "messaging.message.body.size": JSON.stringify(order).length,
  });
  assert.deepEqual(named("process orders:order.paid:packing")[0].attributes, {
    ...message,
    "messaging.operation.name": "process",
    "messaging.operation.type": "process",
    "messaging.destination.name": "orders:order.paid:packing",
  });
  const [{ id: sent }] = named("publish shipments");
  assert.deepEqual(
    named("process shipments").map((s) => [s.parent, s.error, s.attributes["error.type"]]),
    [[sent, "no van", "RangeError"], [sent, "no van", "RangeError"], [sent, undefined, undefined]],
  );
});

Deno.test("a span's destination leaves out an empty key or exchange, and a key that is the queue", async () => {
  const { spans } = await trace("handle", [{ key: "" }], "load van");
  const ours = spans.filter((span) => "messaging.system" in span.attributes);
  assert.deepEqual(
    Object.fromEntries(ours.map((s) => [s.name, s.attributes["messaging.destination.name"]])),
    {
      "publish orders": "orders",
      "process orders:packing": "orders:packing",
      "publish shipments": "shipments",
      "process shipments": "shipments",
    },
  );
  assert.ok(ours.every((span) => !("messaging.message.conversation_id" in span.attributes)));
});

Deno.test("a publish that fails is an error in its request's trace, with Warren's code", async () => {
  const { named, lineage } = await trace("handle", [{ astray: true }], "POST");
  const [span] = named("publish missing:order.paid");
  assert.deepEqual(lineage(span), ["server: POST", "producer: publish missing:order.paid"]);
  assert.equal(span.attributes["error.type"], "NOT_FOUND");
  assert.match(span.error, /no exchange "missing"/);
});

Deno.test("a batch starts a trace of its own, linked to the publish of each message", async () => {
  const { named, lineage } = await trace("batch", [{}, {}]);
  const [batch] = named("process orders:order.paid:packing");
  assert.deepEqual(batch.links, named("publish orders:order.paid").map((span) => span.id));
  assert.equal(batch.attributes["messaging.batch.message_count"], 2);
  assert.deepEqual(lineage(named("process shipments")[0]), [
    "consumer: process orders:order.paid:packing",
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
