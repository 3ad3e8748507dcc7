const LOWEST_PORT = 10_000;
const USUAL_EPHEMERAL_START = 32_768;

// A port is unbound while its node boots or is down, so binding it doesn't show that it is spare.
const handedOut = new Set<number>();

/**
 * Picks a loopback port that nothing listens on, and never the same one twice. It lies below the
 * kernel's ephemeral range, so no outgoing connection takes it while its owner is down.
 */
export function freePort(): number {
  const span = ephemeralStart() - LOWEST_PORT;
  for (let attempt = 0; attempt < 1000; attempt++) {
    const port = LOWEST_PORT + Math.floor(Math.random() * span);
    if (handedOut.has(port) || isTaken(port)) continue;
    handedOut.add(port);
    return port;
  }
  throw new Error(`Cannot find a free port from ${LOWEST_PORT} to ${LOWEST_PORT + span - 1}.`);
}

/** Whether something listens on `port` at either loopback address. */
export function isTaken(port: number): boolean {
  return loopbackAddresses().some((hostname) => !canListen(hostname, port));
}

/** 127.0.0.1, and ::1 where the machine has it, since `localhost` may mean either. */
export function loopbackAddresses(): string[] {
  return canListen("::1", 0) ? ["127.0.0.1", "::1"] : ["127.0.0.1"];
}

function canListen(hostname: string, port: number): boolean {
  try {
    Deno.listen({ hostname, port }).close();
    return true;
  } catch (error) {
    if (error instanceof Deno.errors.NotCapable) throw error;
    return false;
  }
}

function ephemeralStart(): number {
  try {
    const start = parseInt(Deno.readTextFileSync("/proc/sys/net/ipv4/ip_local_port_range"));
    // Some machines make nearly every port ephemeral, which leaves no room to avoid them.
    return start >= LOWEST_PORT + 1000 ? start : USUAL_EPHEMERAL_START;
  } catch {
    return USUAL_EPHEMERAL_START;
  }
}
