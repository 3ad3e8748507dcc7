import assert from "node:assert/strict";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { UsageError } from "../../cli/exit.ts";
import { publisherFlags } from "../../cli/publisher_flags.ts";
import { subscriberFlags } from "../../cli/subscriber_flags.ts";
import { freePort } from "../../tools/broker/mod.ts";
import { open, port, unique, url } from "../support/broker.ts";
import { start } from "../support/process.ts";
import { lines, publish, subscribe } from "../support/scripts.ts";

Deno.test("flags that are wrong or contradict each other say what to type", () => {
  const cases = [
    [publisherFlags, "--exchnge x hi", /Did you mean --exchange/],
    [publisherFlags, "-5", /Put -- before/],
    [publisherFlags, "-e", /--exchange=VALUE/],
    [publisherFlags, "-e -k a hi", /--exchange=VALUE/],
    [publisherFlags, "-e a -q b hi", /--exchange doesn't go with --queue/],
    [publisherFlags, "-e a -k b -k c hi", /--key only once/],
    [publisherFlags, "-e a -t fan hi", /fanout, topic, direct, headers/],
    [publisherFlags, "-H a hi", /-H name=value/],
    [publisherFlags, "--file a hi", /Words don't go with --file/],
    [publisherFlags, "--format json hi", /--content-type application\/json/],
    [publisherFlags, "--timeout soon hi", /such as 500ms/],
    [publisherFlags, "--mandatory=no hi", /takes no value/],
    [publisherFlags, "--unpark", /needs --queue/],
    [publisherFlags, "-q a --id 1", /needs --unpark/],
    [publisherFlags, "--cert a hi", /needs --cert-key/],
    [publisherFlags, "--cert-login hi", /needs --cert\./],
    [publisherFlags, "-q a -n 1 hi", /--count needs --from/],
    [publisherFlags, "--from a", /needs --exchange/],
    [publisherFlags, "-q a --from b hi", /Words don't go with --from/],
    [publisherFlags, "-q a --from b --rate 5", /--rate doesn't go with --from/],
    [publisherFlags, "-q a --unpark --discard", /--discard doesn't go with --unpark/],
    [publisherFlags, "-q a --unpark 3f9c", /Type one --id/],
    [publisherFlags, "-q a --rate fast hi", /such as 50\/s/],
    [publisherFlags, "-e a --delay 1s --mandatory hi", /--delay doesn't go with --mandatory/],
    [publisherFlags, "--delete", /either -q QUEUE or -e EXCHANGE/],
    [subscriberFlags, "-e a -q b --delete", /either -q QUEUE or -e EXCHANGE/],
    [subscriberFlags, "-q a --unbind", /needs --exchange/],
    [subscriberFlags, "--peek", /needs --queue/],
    [subscriberFlags, "-q a --peek --exec true", /--exec doesn't go with --peek/],
    [subscriberFlags, "-q a --id 1", /needs --parked/],
    [subscriberFlags, "-q a --since 1h", /needs --stream/],
    [subscriberFlags, "--stream a --since noon", /Type 1h, 2030/],
    [subscriberFlags, "-q a --plain --transient", /doesn't go with --plain/],
    [subscriberFlags, "orders", /Type -e EXCHANGE/],
    [subscriberFlags, "-k a", /needs --exchange/],
    [subscriberFlags, "-n 0", /1 or more/],
    [subscriberFlags, "-n 1.5", /whole number/],
    [subscriberFlags, "--prefetch 70000", /1 to 65535/],
    [subscriberFlags, "-e a -t fanout -k b", /--type topic/],
    [subscriberFlags, "-e a -t topic -q b", /-k '#'/],
    [subscriberFlags, "-q a --queue-type quorum --transient", /Leave out --transient/],
    [subscriberFlags, "-q a -e b --parked", /doesn't go with --parked/],
  ];
  for (const [parse, line, advice] of cases) {
    const matches = (error) => error instanceof UsageError && advice.test(error.message);
    assert.throws(() => parse(line.split(" ")), matches, line);
  }
});

Deno.test("wrong usage exits 2 and a failure 1, each with one line and no password", async () => {
  const cases = [
    [2, publish(["--ulr=amqp://user:s3cret@localhost"]), /no flag --ulr/],
    [2, publish(["-q", "jobs"]), /nothing to send/],
    [2, publish(["--url", "http://user:s3cret@localhost"]), /must look like amqp/],
    [2, subscribe(["amqp://user:s3cret@localhost"]), /only flags/],
    [2, subscribe(["-e", "amq.fanout", "-t", "fanout", "-k", "a"]), /ignores --key/],
    [1, publish(["--url", `amqp://user:s3cret@127.0.0.1:${port}`]), /refused the login/],
    [1, publish(["--file", "missing.txt"]), /Cannot read missing.txt/],
    [1, subscribe(["--url", `${url}/nowhere`]), /vhost "nowhere"/],
    [1, subscribe(["-e", "amq.nothing"]), /Cannot create exchange/],
  ];
  for (const [expected, ended, cause] of cases) {
    const { code, out, err } = await ended;
    assert.deepEqual([code, out, lines(err).length], [expected, "", 1], err);
    assert.match(err, cause);
    assert.doesNotMatch(err, /s3cret/);
  }
});

Deno.test("with no broker, each script says what it couldn't reach and how to start one", async () => {
  const address = `127.0.0.1:${await freePort()}`;
  const args = ["--url", `amqp://${address}`];
  for (const { code, err } of await Promise.all([publish(args), subscribe(args)])) {
    assert.deepEqual([code, lines(err).length], [1, 1]);
    assert.match(err, new RegExp(`${address}.*deno task broker`));
  }
});

Deno.test("the broker's address is the only permission needed, and a denied one names its flag", async () => {
  const run = (permissions, ...args) =>
    start(Deno.execPath(), ["run", ...permissions, "publisher.ts", ...args]).ended;
  const net = `--allow-net=127.0.0.1:${port}`;
  assert.equal((await run([net], "--url", url, "-q", unique("jobs"), "hi")).code, 0);
  assert.match((await run([net], "--url", url, "--file", "LICENSE")).err, /--allow-read/);
  const { code, err } = await run([]);
  assert.equal(code, 1);
  assert.match(err, /^.*Using amqp:\/\/localhost.*\n.*--allow-net=localhost:5672.*\n$/);
});

Deno.test("--help fits one screen and leads with examples, and --version works", async () => {
  for (const run of [publish, subscribe]) {
    const help = lines((await run(["--help"])).out);
    assert.ok(help.length < 24 && help.every((line) => line.length <= 80));
    assert.match(help[2], /^ {2}\w+\.ts /);
    assert.match((await run(["--version"])).out, /^Warren \d+\.\d+\.\d+\n$/);
  }
});

Deno.test("an installed script gives its own name in its help and its advice", async () => {
  await using bus = await open();
  using folder = mkdtempDisposableSync(`${tmpdir()}/warren-install-`);
  const installed = await start(Deno.execPath(), [
    ...["install", "-g", "-NR", "--allow-env=AMQP_URL", "--allow-run", "-c", "deno.json"],
    ...["--root", folder.path, "-n", "warren-sub", "subscriber.ts", "--", "--name=warren-sub"],
  ]).ended;
  assert.equal(installed.code, 0, installed.err);
  const env = { AMQP_URL: url, PATH: `${folder.path}/bin:${Deno.env.get("PATH")}` };
  const sh = (line) => start("sh", ["-c", line], { cwd: folder.path, env }).ended;
  const help = (await sh("warren-sub --help")).out;
  assert.match(help, /^ {2}warren-sub -q jobs --peek/m);
  assert.doesNotMatch(help, /\.ts/);

  const queue = bus.queue(unique("jobs"));
  await queue.publish("bad", { id: "a" });
  const { err } = await sh(`warren-sub -q ${queue.name} -n 1 --exec false`);
  const advice = /To list them: (.*)/.exec(err)[1];
  assert.equal(advice, `warren-sub -q ${queue.name} --parked`);
  assert.match((await sh(advice)).out, /^ \[p\] a .*bad\n$/);
});
