import assert from "node:assert/strict";
import { globSync, mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { pathToFileURL } from "node:url";
import { url } from "../support/broker.ts";
import { until } from "../support/helpers.ts";
import { root, start } from "../support/process.ts";

const deno = Deno.execPath();

/** An empty project, with a clone of the last commit in `warren`. */
async function project() {
  const folder = mkdtempDisposableSync(`${tmpdir()}/warren-install-`);
  const run = async (where, command, ...args) => {
    const { code, out, err } = await start(command, args, { cwd: `${folder.path}/${where}` }).ended;
    assert.equal(code, 0, `${command} ${args.join(" ")}\n${err}`);
    return out;
  };
  await run(".", "git", "clone", pathToFileURL(root).href, "warren");
  await Deno.mkdir(`${folder.path}/app`);
  await Deno.writeTextFile(`${folder.path}/app/deno.json`, "{}");
  await Deno.copyFile(`${root}/tests/programs/installed.ts`, `${folder.path}/app/main.ts`);
  return Object.assign(folder, { run });
}

async function assertMainJobRuns({ run }) {
  assert.equal(
    await run("app", deno, "run", "--check", "-N", "main.ts", url),
    "1.2730 1.2730 1.2730\n",
  );
}

Deno.test("the main job runs from the tarball", async () => {
  using folder = await project();
  await folder.run("warren", deno, "task", "pack", `${folder.path}/app/warren.tgz`);
  await Deno.remove(`${folder.path}/warren`, { recursive: true });
  await folder.run("app", "npm", "install", "./warren.tgz", "rxjs@7", "zod");
  await assertMainJobRuns(folder);
});

Deno.test("the main job runs from a clone, with deno link", async () => {
  using folder = await project();
  await folder.run("app", deno, "link", "../warren");
  await folder.run("app", deno, "add", "npm:rxjs@7", "npm:zod");
  await assertMainJobRuns(folder);
});

Deno.test("the main job runs from the scripts, installed with deno install -g", async () => {
  using folder = await project();
  const flags = ["-g", "-NR", "--allow-env=AMQP_URL", "-c", "deno.json", "--root", folder.path];
  await folder.run("warren", deno, "install", ...flags, "-n", "warren-pub", "publisher.ts");
  await folder.run("warren", deno, "install", ...flags, "-n", "warren-sub", "subscriber.ts");
  const options = { cwd: `${folder.path}/app`, env: { AMQP_URL: url } };
  await using subscriber = start(`${folder.path}/bin/warren-sub`, ["-n", "1"], options);
  await until(() => subscriber.err.includes("Waiting"));
  await start(`${folder.path}/bin/warren-pub`, ["GBP/USD: 1.2730"], options).ended;
  assert.equal((await subscriber.ended).out, " [x] Received price update: GBP/USD: 1.2730\n");
});

Deno.test("the tarball uses the program's own RxJS 7, and brings no second copy", async () => {
  using folder = await project();
  await folder.run("warren", deno, "task", "pack", `${folder.path}/app/warren.tgz`);
  await folder.run("app", "npm", "install", "./warren.tgz", "rxjs@7.5.4", "zod");
  const copies = globSync("**/rxjs/package.json", { cwd: `${folder.path}/app/node_modules` });
  assert.deepEqual(copies, ["rxjs/package.json"]);
  await assertMainJobRuns(folder);
});

/** Serves the repository on loopback, and gives an empty folder to run programs in. */
function served() {
  const stack = new AsyncDisposableStack();
  const { path } = stack.use(mkdtempDisposableSync(`${tmpdir()}/warren-url-`));
  const server = stack.use(Deno.serve(
    { hostname: "127.0.0.1", port: 0, onListen() {} },
    async (request) => new Response(await Deno.readFile(root + new URL(request.url).pathname)),
  ));
  const host = `127.0.0.1:${server.addr.port}`;
  const flags = ["run", "-N", `--allow-import=${host}`, `--reload=http://${host}`];
  const run = (...args) => start(deno, [...flags, ...args], { cwd: path });
  return Object.assign(stack, { path, run, bases: { URL: `http://${host}/`, path: root } });
}

for (const by of ["URL", "path"]) {
  Deno.test(`mod.ts can be imported by its ${by}, with no configuration`, async () => {
    await using site = served();
    await Deno.writeTextFile(
      `${site.path}/main.ts`,
      `import { filter } from "npm:rxjs@7";
      import { connect } from "${site.bases[by]}mod.ts";
      await using bus = await connect("${url}");
      const news = bus.fanout("by.${by}");
      const heard = news.listen({ limit: 1 }).pipe(filter(Boolean)).forEach((m) => console.log(m.body));
      await news.publish("hello");
      await heard;`,
    );
    const { code, out, err } = await site.run("main.ts").ended;
    assert.deepEqual([code, out], [0, "hello\n"], err);
  });

  Deno.test(`the scripts run by their ${by}, with no configuration`, async () => {
    await using site = served();
    const flags = ["--url", url, "-q", `by.${by}`];
    const sent = await site.run(`${site.bases[by]}publisher.ts`, ...flags, "hello").ended;
    assert.equal(sent.code, 0, sent.err);
    const got = await site.run(`${site.bases[by]}subscriber.ts`, ...flags, "-n", "1").ended;
    assert.deepEqual([got.code, got.out], [0, ` [x] Received by.${by}: hello\n`], got.err);
  });
}
