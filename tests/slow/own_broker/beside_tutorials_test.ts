import assert from "node:assert/strict";
import { unique } from "../../support/broker.ts";
import { pikaTest, runPika } from "../../support/pika.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { publish, subscriber, succeeds } from "../../support/scripts.ts";

// Other tests use market_data too, and its row needs it to be missing.
const { url } = await privateBroker();
const page = await Deno.readTextFile(new URL("../../../docs/tutorial.md", import.meta.url));
const rows = [
  ...page.matchAll(/^\| `((queue|exchange)_declare\("(\w+)".*)` +\| (.*?) +\| .*\|$/gm),
];

Deno.test("the docs have a row for each of the tutorials' declarations", () => {
  const names = rows.map((row) => row[3]);
  for (const name of ["market_data", "hello", "logs", "direct_logs", "topic_logs"]) {
    assert.ok(names.includes(name), name);
  }
});

for (const [, declaration, kind, example, cell] of rows) {
  for (const first of ["subscriber", "publisher"]) {
    pikaTest(`after the ${first}, pika can ${declaration}, and messages pass`, async () => {
      const name = cell === "nothing" ? example : unique(example);
      const flags = cell === "nothing" ? [] : cell.slice(1, -1).replace(example, name).split(" ");
      const args = ["--url", url, ...flags];
      const declare = `channel.${declaration.replace(example, name)}`;
      const key = kind === "queue" ? name : /-k ([\w.]+)/.exec(cell)?.[1] ?? "";
      if (name === example) await runPika(url, `channel.exchange_delete("${name}")`);

      if (first === "subscriber") {
        await using reader = await subscriber([...args, "-n", 1, "--format", "body"]);
        const exchange = kind === "queue" ? "" : name;
        await runPika(url, `${declare}\nchannel.basic_publish("${exchange}", "${key}", "Hello")`);
        return assert.equal((await succeeds(reader.ended)).out, "Hello\n");
      }
      const queue = kind === "queue" ? name : unique("tap");
      await succeeds(publish([...args, "Hello"]));
      if (kind === "exchange") {
        const bind = `channel.queue_bind("${queue}", "${name}", "${key}")`;
        await runPika(url, `${declare}\nchannel.queue_declare("${queue}", durable=True)\n${bind}`);
        await succeeds(publish([...args, "Hello"]));
      }
      const read = `${declare}\nfor _, _, body in take("${queue}", 1): show(body.decode())`;
      assert.deepEqual(await runPika(url, read), ["Hello"]);
    });
  }
}
