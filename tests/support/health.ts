/** What `bus.health()` says of the subscription to `queue`. */
export function healthOf(bus, queue) {
  return bus.health().subscriptions.find(({ name }) => name === queue.name);
}
