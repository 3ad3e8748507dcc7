/** Replaces the global timers, until disposed of, with ones that fire only when the test says. */
export function manualTimers() {
  const { setTimeout, setInterval, clearTimeout, clearInterval } = globalThis;
  const pending = new Map();
  let lastId = 0;
  const set = (repeats) => (callback, _delay, ...args) => {
    const id = ++lastId;
    pending.set(id, () => {
      if (!repeats) pending.delete(id);
      callback(...args);
    });
    return id;
  };
  const clear = (id) => pending.delete(id);
  Object.assign(globalThis, {
    setTimeout: set(false),
    setInterval: set(true),
    clearTimeout: clear,
    clearInterval: clear,
  });
  return {
    get size() {
      return pending.size;
    },
    /** Fires any one of the timers, whatever its delay, since jitter can put them in any order. */
    fire(choice = 0) {
      [...pending.values()][choice % pending.size]?.();
    },
    [Symbol.dispose]() {
      Object.assign(globalThis, { setTimeout, setInterval, clearTimeout, clearInterval });
    },
  };
}
