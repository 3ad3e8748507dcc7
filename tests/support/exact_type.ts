type Same<A, B> = (<X>() => X extends A ? 1 : 2) extends (<X>() => X extends B ? 1 : 2) ? true
  : false;

/** `is<T>()(value)` compiles only if the value has exactly that type. */
export function is<T>(): <U>(value: U, ...wrong: Same<T, U> extends true ? [] : [never]) => void {
  return () => {};
}
