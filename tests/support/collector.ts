const KINDS = [undefined, "internal", "server", "client", "producer", "consumer"];

function readSpan({ name, kind, traceId, spanId, parentSpanId, status, links = [], attributes }) {
  const entries = (attributes ?? []).map(({ key, value }) => [
    key,
    "intValue" in value ? Number(value.intValue) : Object.values(value)[0],
  ]);
  return {
    name,
    kind: KINDS[kind],
    trace: traceId,
    id: spanId,
    parent: parentSpanId || undefined,
    error: status?.code === 2 ? status.message : undefined,
    links: links.map((link) => link.spanId),
    attributes: Object.fromEntries(entries),
  };
}

/** An OTLP endpoint on loopback. A Deno process that has `env` exports its spans into `spans`. */
export function startCollector() {
  const spans = [];
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    const { resourceSpans = [] } = await request.json();
    const scopes = resourceSpans.flatMap((resource) => resource.scopeSpans);
    spans.push(...scopes.flatMap((scope) => scope.spans).map(readSpan));
    return Response.json({});
  });
  const env = {
    OTEL_DENO: "true",
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${server.addr.port}`,
    OTEL_BSP_SCHEDULE_DELAY: "20",
  };
  return { spans, env, [Symbol.asyncDispose]: () => server.shutdown() };
}
