// The types of a topic that has a codec for each key. At run time it is an ordinary exchange.
import type { AsyncCodec } from "../message/codec.ts";
import type { Delivery, Message } from "../message/message.ts";

/** The body of the event with key `K`. */
export type BodyOf<E, K extends keyof E> = E[K] extends AsyncCodec<infer T> ? T : never;

/** A body that may be sent with key `K`. If that is one of several keys, it must fit them all. */
export type BodyFor<E, K extends keyof E> =
  { [Key in K]: (body: BodyOf<E, Key>) => void }[K] extends (body: infer T) => void ? T
    : never;

/** Whether the words of a key match those of a pattern, as a topic exchange decides it. */
export type WordsMatch<P extends string[], K extends string[]> = P extends
  [infer Part, ...infer Parts extends string[]]
  ? Part extends "#" ? WordsMatch<Parts, K> extends true ? true
    : K extends [string, ...infer Words extends string[]] ? WordsMatch<P, Words>
    : false
  : K extends [infer Word, ...infer Words extends string[]]
    ? Part extends "*" | Word ? WordsMatch<Parts, Words> : false
  : false
  : K extends [] ? true
  : false;

/** A key or pattern, split at its dots. */
export type WordsOf<S extends string> = S extends `${infer Word}.${infer Rest}`
  ? [Word, ...WordsOf<Rest>]
  : [S];

/** The keys of `E` that any of the patterns `P` takes. */
export type KeysMatching<E, P extends string> = string extends P ? keyof E & string
  : {
    [K in keyof E & string]: true extends
      (P extends unknown ? WordsMatch<WordsOf<P>, WordsOf<K>> : never) ? K : never;
  }[keyof E & string];

/** `P`, unless one of the patterns takes no event, which is a mistake. */
export type Patterns<E, P extends string> = P extends unknown
  ? [KeysMatching<E, P>] extends [never] ? keyof E & string : P
  : never;

/** A message of one of the events `K`. Testing its `key` narrows its body. */
export type EventMessage<E, K extends keyof E & string = keyof E & string> = K extends unknown
  ? Message<BodyOf<E, K>, K>
  : never;

/** A delivery of one of the events `K`. Testing its `key` narrows its body. */
export type EventDelivery<E, K extends keyof E & string = keyof E & string> = K extends unknown
  ? Delivery<BodyOf<E, K>, K>
  : never;
