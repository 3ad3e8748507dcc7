import assert from "node:assert/strict";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { unique, url } from "../support/broker.ts";
import { until } from "../support/helpers.ts";
import { pikaTest, runPika } from "../support/pika.ts";
import { root, start } from "../support/process.ts";

const read = (...path) => Deno.readTextFileSync(join(root, ...path));
const page = read("docs/tutorial.md");
const files = [...Deno.readDirSync(join(root, "examples/tutorials"))].map(({ name }) => name);
const folder = mkdtempDisposableSync(join(tmpdir(), "warren-tutorial-"));
Deno.test.afterAll(() => folder.remove());

/** Starts a program, on the tests' broker. */
function run(file) {
  const copy = join(folder.path, file);
  Deno.writeTextFileSync(copy, read("examples/tutorials", file).replace("amqp://localhost", url));
  return start(Deno.execPath(), ["run", "-N", "--config", "tests/deno.json", copy]);
}

/** What the page says that a program prints. */
const outputOf = (file) => page.split(`examples/tutorials/${file}\n`)[1].split("```")[0];

Deno.test("the tutorial shows each program whole, and none has more than 35 lines", () => {
  for (const file of files) {
    const source = read("examples/tutorials", file);
    assert.ok(page.includes(`\`\`\`ts\n${source}\`\`\``), `${file} differs from the page`);
    assert.ok(source.trimEnd().split("\n").length <= 35, `${file} is too long`);
  }
});

Deno.test("the tutorial's subscribers each get the publisher's price, and keep running", async () => {
  await using first = run("1_subscriber.ts"), second = run("1_subscriber.ts");
  await until(() => first.out && second.out);
  assert.equal((await run("1_publisher.ts").ended).out, outputOf("1_publisher.ts"));
  await until(() => [first, second].every(({ out }) => out === outputOf("1_subscriber.ts")));
  await run("1_publisher.ts").ended;
  await until(() => first.out.match(/Received/g).length === 2);
});

for (const file of files.filter((name) => !name.startsWith("1_"))) {
  Deno.test(`the tutorial's ${file} prints what the page says, and ends`, async () => {
    const { code, out, err } = await run(file).ended;
    // Two exchanges have no order between them.
    const comparable = (text) => file === "5_fan_in.ts" ? text.split("\n").sort() : text;
    assert.deepEqual([code, comparable(out), err], [0, comparable(outputOf(file)), ""]);
  });
}

pikaTest("the tutorial's pika calls are accepted", async () => {
  const calls = [...page.matchAll(/^```python\n(.*?)^```/gms)].map(([, code]) => code);
  const renamed = calls.join("")
    .replace(/"(prices[.\w]*|greetings|signups|welcome-mail|alerts)"/g, `"${unique("pika")}.$1"`);
  const shown = await runPika(url, `def callback(*_): pass\n${renamed}show("done")`);
  assert.deepEqual([calls.length, shown], [6, ["done"]]);
});
