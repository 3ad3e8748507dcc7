// The launcher's apt route, for real, but on a throwaway copy of this machine's system folders and
// with processes and a network of its own. That takes root on Debian; elsewhere it is skipped.
import assert from "node:assert/strict";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { succeeds, which } from "../../tools/broker/programs.ts";
import { start } from "../support/process.ts";

const ISOLATED = ["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
const POLICY = "#!/bin/sh\nexit 0\n";

const OVERLAY = `
set -e
mount -t tmpfs tmpfs "$1"
for folder in etc usr var; do
  mkdir "$1/$folder" "$1/$folder.work"
  mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work" /$folder
done
mount -t tmpfs tmpfs /run
`;

// The packages are fetched beforehand, since the installation has only loopback.
const INSTALL = `${OVERLAY}
export DEBIAN_FRONTEND=noninteractive
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt-get update -qq >&2
apt-get purge -qq --yes rabbitmq-server erlang-base >&2
apt-get install -qq --yes --no-install-recommends --download-only rabbitmq-server >&2
echo 'Acquire::Retries "0";' >/etc/apt/apt.conf.d/99-offline
printf %s "$POLICY" >/usr/sbin/policy-rc.d

unshare --net sh -ec '
  ip link set lo up
  "$DENO" eval "await (await import(\\"./tools/broker/system_package.ts\\")).installSystemPackage()"
  echo "installed: $(ls /usr/lib/rabbitmq/bin/rabbitmq-server)"
  echo "listening: $(ss -Hltn)"
  echo "running: $(cat /proc/[0-9]*/comm | grep -E "epmd|beam")"
  echo "at boot: $(find /etc/rc?.d /etc/systemd/system -name "S*rabbitmq*" -o -name "rabbitmq*" -o -name "epmd*")"
  cat /usr/sbin/policy-rc.d*
'
`;

function isolated(script, folder) {
  return ["unshare", ...ISOLATED, "sh", "-c", script, "sh", folder];
}

async function isPossible() {
  if (Deno.uid() !== 0 || !["apt-get", "ip", "ss", "systemctl"].every(which)) return false;
  using folder = mkdtempDisposableSync(`${tmpdir()}/warren-apt-`);
  return await succeeds(isolated(`${OVERLAY} unshare --net true`, folder.path));
}

Deno.test("installing RabbitMQ with apt leaves nothing running, listening or enabled", {
  ignore: !await isPossible(),
}, async () => {
  using folder = mkdtempDisposableSync(`${tmpdir()}/warren-apt-`);
  const [command, ...args] = isolated(INSTALL, folder.path);
  const { code, out, err } = await start(command, args, { env: { DENO: Deno.execPath(), POLICY } })
    .ended;
  assert.equal(code, 0, err);
  assert.equal(
    out,
    "installed: /usr/lib/rabbitmq/bin/rabbitmq-server\nlistening: \nrunning: \nat boot: \n" +
      POLICY,
  );
});
