import { chromium } from "playwright-core";
import { which } from "../../tools/broker/programs.ts";

/** Starts headless Chromium: the one that `CHROMIUM` names, or else the one on `PATH`. */
export function launchBrowser() {
  const executablePath = Deno.env.get("CHROMIUM") ?? which("chromium") ?? which("chromium-browser");
  if (!executablePath) throw new Error("Cannot find Chromium. Install it, or set CHROMIUM.");
  return chromium.launch({
    executablePath,
    // Chromium can't use its sandbox as root.
    chromiumSandbox: Deno.uid() !== 0,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
}
