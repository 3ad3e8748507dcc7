// Warren is given no prefetch anywhere: it is measured as it comes.
import { connect, handle, json, mapBody, pull, type Queue } from "../../../mod.ts";
import { type Body, type Client, countdown, type RpcClient, type Target } from "../client.ts";

export async function open(url: string): Promise<Client> {
  const bus = await connect(url);
  const options = { codec: json<Body>() };
  const targetOf = (to: Target) =>
    "queue" in to ? bus.queue(to.queue, options) : bus.fanout(to.exchange, options);
  let single: ReturnType<typeof targetOf> | undefined;
  return {
    publishAll(to, bodies) {
      const publisher = targetOf(to).publisher();
      pull(bodies).subscribe(publisher);
      return publisher.done;
    },
    publish: (queue, body) => (single ??= targetOf({ queue })).publish(body),
    consume(queue, receive) {
      bus.queue(queue, options).consume().pipe(handle((m) => receive(m.body))).subscribe();
      return bus.ready();
    },
    work(queue, job) {
      bus.queue(queue, options).consume().pipe(handle((m) => job(m.body))).subscribe();
      return bus.ready();
    },
    listen(exchange, receive) {
      bus.fanout(exchange, options).listen().subscribe((m) => receive(m.body));
      return bus.ready();
    },
    async relay(from, to, change, count) {
      const publisher = bus.queue(to, options).publisher();
      const { tick, done } = countdown(count);
      bus.queue(from, options).consume()
        .pipe(mapBody((body) => (tick(), change(body))))
        .subscribe(publisher);
      await done;
      publisher.unsubscribe();
      await publisher.done;
    },
    close: () => bus.close(),
  };
}

export async function openRpc(url: string): Promise<RpcClient> {
  const bus = await connect(url);
  const options = { codec: json<Body>() };
  let target: Queue<Body> | undefined;
  return {
    serve(queue, answer) {
      bus.queue(queue, options).consume()
        .pipe(handle((m) => answer(m.body)))
        .subscribe(bus.replier(options));
      return bus.ready();
    },
    async request(queue, body) {
      target ??= bus.queue(queue, options);
      return (await target.request(body, options)).body;
    },
    close: () => bus.close(),
  };
}
