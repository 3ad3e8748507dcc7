import { join } from "node:path";
import { condaEnvironment, findConda, isCached } from "./conda.ts";
import { findInstallation, type Installation, installationAt } from "./installation.ts";
import { succeeds } from "./programs.ts";
import { installCommand, installSystemPackage } from "./system_package.ts";

const CONDA_VERSION = "4.2";
const CONDA_ENVIRONMENT = `rabbitmq-${CONDA_VERSION}`;

/** Finds a RabbitMQ or gets one, by the means that changes the machine least. */
export async function obtainRabbitMQ(): Promise<Installation | "docker"> {
  if (Deno.build.os === "windows") {
    throw new Error("Cannot start RabbitMQ on Windows, outside WSL. Run: docker compose up");
  }

  const chosen = Deno.env.get("RABBITMQ_BIN");
  if (chosen) return installationAt(chosen);

  const installed = findInstallation();
  if (installed) return installed;

  if (isCached(CONDA_ENVIRONMENT) || findConda()) {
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
export async function condaRabbitMQ(): Promise<string> {
  const prefix = await condaEnvironment(CONDA_ENVIRONMENT, [`rabbitmq-server=${CONDA_VERSION}`]);
  return join(prefix, "lib/rabbitmq/sbin");
}
