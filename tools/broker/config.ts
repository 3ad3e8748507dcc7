/** The lines of `rabbitmq.conf` that every broker gets, however it runs. */
export const COMMON_CONFIG: string[] = [
  // A nearly full disk would raise an alarm that blocks every publisher.
  "disk_free_limit.absolute = 10MB",
];

/** The text of an `enabled_plugins` file. */
export function enabledPlugins(managementPort: number | undefined): string {
  return managementPort === undefined ? "[].\n" : "[rabbitmq_management].\n";
}
