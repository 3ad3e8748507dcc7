import { runInstaller, succeeds, which } from "./programs.ts";

// Debian starts a service as it installs it, on every interface, unless policy-rc.d forbids that.
// It also enables it for the next boot, and Erlang's epmd with it.
const APT_INSTALL = `
set -e
export DEBIAN_FRONTEND=noninteractive PATH="$PATH:/usr/sbin:/sbin"
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap 'rm -f $policy' EXIT
  trap 'exit 1' HUP INT TERM
  printf '#!/bin/sh\\nexit 101\\n' >$policy
  chmod +x $policy
fi
earlier_epmd=$(command -v epmd || true)

apt-get update -qq
apt-get install -qq --yes --no-install-recommends rabbitmq-server

service rabbitmq-server stop || true
update-rc.d rabbitmq-server disable || true
if [ -d /run/systemd/system ]; then
  systemctl disable --now rabbitmq-server
  [ -n "$earlier_epmd" ] || systemctl disable --now epmd.socket epmd.service || true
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
