import { join } from "node:path";
import { condaEnvironment, findConda, isCached } from "./conda.ts";
import { DEFAULT_VERSION } from "./config.ts";
import { findInstallation, type Installation, installationAt } from "./installation.ts";
import { succeeds } from "./programs.ts";
import { installCommand, installSystemPackage } from "./system_package.ts";

const environmentOf = (version: string): string => `rabbitmq-${version}`;

/** Finds a RabbitMQ or gets one, by the means that changes the machine least. */
export async function obtainRabbitMQ(): Promise<Installation | "docker"> {
  if (Deno.build.os === "windows") {
    throw new Error("Cannot start RabbitMQ on Windows, outside WSL. Run: docker compose up");
  }

  const chosen = Deno.env.get("RABBITMQ_BIN");
  if (chosen) return installationAt(chosen);

  const installed = findInstallation();
  if (installed) return installed;

  if (isCached(environmentOf(DEFAULT_VERSION)) || findConda()) {
    try {
      return installationAt(await condaRabbitMQ());
    } catch (error) {
      // conda-forge has no build for some platforms.
      console.error(`${(error as Error).message} Looking for another way.`);
    }
  }

  // Unlike `docker --version`, this needs an engine that answers.
  if (await succeeds(["docker", "info"])) return "docker";

  await installSystemPackage();
  const added = findInstallation();
  if (added) return added;
  throw new Error(`Cannot find or install RabbitMQ. Run: ${installCommand()}`);
}

/** Puts conda-forge's build in the cache if need be, and returns its `rabbitmq-server`'s folder. */
export async function condaRabbitMQ(version: string = DEFAULT_VERSION): Promise<string> {
  // The version becomes part of a path that may be removed.
  if (!/^\d+(\.\d+){1,2}$/.test(version)) {
    const given = JSON.stringify(version);
    throw new RangeError(`Cannot install RabbitMQ: a version is like 3.13 or 4.2.5, not ${given}.`);
  }
  const prefix = await condaEnvironment(environmentOf(version), [`rabbitmq-server=${version}`]);
  return join(prefix, "lib/rabbitmq/sbin");
}
