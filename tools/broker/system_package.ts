import { runInstaller, succeeds, which } from "./programs.ts";

// Debian starts a service as it installs it, on every interface, unless policy-rc.d forbids that,
// so the machine's own policy steps aside meanwhile. Stopping the service afterwards won't do: even
// asking whether it runs starts an epmd, which never exits.
// Debian also enables the service for the next boot, and Erlang's epmd with it.
const APT_INSTALL = `
set -e
export DEBIAN_FRONTEND=noninteractive PATH="$PATH:/usr/sbin:/sbin"
policy=/usr/sbin/policy-rc.d
saved=$policy.before-warren
[ ! -e $policy ] || [ -e $saved ] || mv $policy $saved
trap 'rm -f $policy; [ ! -e $saved ] || mv $saved $policy' EXIT
trap 'exit 1' HUP INT TERM
printf '#!/bin/sh\\nexit 101\\n' >$policy
chmod +x $policy
earlier_epmd=$(command -v epmd || true)

apt-get update -qq
apt-get install -qq --yes --no-install-recommends rabbitmq-server

update-rc.d rabbitmq-server disable || true
if command -v systemctl >/dev/null; then
  systemctl disable rabbitmq-server.service || true
  [ -n "$earlier_epmd" ] || systemctl disable epmd.socket epmd.service || true
fi
`;

/** Installs RabbitMQ with apt or Homebrew, if one of them can do so without a password. */
export async function installSystemPackage(): Promise<void> {
  const isRoot = Deno.uid() === 0;
  if (which("apt-get") && (isRoot || await succeeds(["sudo", "-n", "true"]))) {
    const shell = isRoot ? ["/bin/sh"] : ["sudo", "-n", "/bin/sh"];
    const what = "rabbitmq-server with apt, with its system service turned off";
    await runInstaller(what, [...shell, "-c", APT_INSTALL]);
  } else if (which("brew") && !isRoot) {
    await runInstaller("rabbitmq with Homebrew", ["brew", "install", "rabbitmq"]);
  }
}

/** The command with which the user can install RabbitMQ on this machine. */
export function installCommand(): string {
  if (which("apt-get")) return "sudo apt-get install rabbitmq-server";
  if (which("dnf")) return "sudo dnf install rabbitmq-server";
  if (which("pacman")) return "sudo pacman -S rabbitmq";
  return "brew install rabbitmq";
}
