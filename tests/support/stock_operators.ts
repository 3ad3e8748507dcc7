import * as rx from "rxjs";
import * as legacy from "rxjs/operators";

const { asyncScheduler, EMPTY, interval, NEVER, of, pipe, Subject, timer } = rx;

/** How long the operators that use time wait, in milliseconds. */
export const PAUSE = 10;

const pause = () => timer(PAUSE);
const ticks = interval(PAUSE * 5);
const later = (value) => pause().pipe(rx.map(() => value));
const isB = (value) => value.body === "b";
const notB = (value) => !isB(value);
const append = (values, value) => [...values, value];
const byBody = (x, y) => x.body.localeCompare(y.body);
const inner = (flatten) => pipe(rx.map(later), flatten);
const flat = (split) => pipe(split, rx.mergeAll());
const connected = (multicast) => pipe(multicast, rx.refCount());

/**
 * A use of each pipeable operator, for values whose `body` is "a", "b" or "c". Where an operator
 * can keep or drop a value, its use here does.
 */
export const STOCK_OPERATORS = {
  audit: () => rx.audit(pause),
  auditTime: () => rx.auditTime(PAUSE),
  buffer: () => rx.buffer(NEVER),
  bufferCount: () => rx.bufferCount(2),
  bufferTime: () => rx.bufferTime(PAUSE * 5),
  bufferToggle: () => rx.bufferToggle(of(0), () => NEVER),
  bufferWhen: () => rx.bufferWhen(() => ticks),
  catchError: () => rx.catchError(() => EMPTY),
  combineAll: () => inner(rx.combineAll()),
  combineLatest: () => legacy.combineLatest(NEVER),
  combineLatestAll: () => inner(rx.combineLatestAll()),
  combineLatestWith: () => rx.combineLatestWith(of(0)),
  concat: () => legacy.concat(of(0)),
  concatAll: () => inner(rx.concatAll()),
  concatMap: () => rx.concatMap(later),
  concatMapTo: () => rx.concatMapTo(pause()),
  concatWith: () => rx.concatWith(of(0)),
  connect: () => rx.connect((shared) => shared),
  count: () => rx.count(),
  debounce: () => rx.debounce(pause),
  debounceTime: () => rx.debounceTime(PAUSE),
  defaultIfEmpty: () => rx.defaultIfEmpty(0),
  delay: () => rx.delay(PAUSE),
  delayWhen: () => rx.delayWhen(pause),
  dematerialize: () => pipe(rx.materialize(), rx.dematerialize()),
  distinct: () => rx.distinct(isB),
  distinctUntilChanged: () => rx.distinctUntilChanged(() => true),
  distinctUntilKeyChanged: () => rx.distinctUntilKeyChanged("body", () => true),
  elementAt: () => rx.elementAt(1),
  endWith: () => rx.endWith(0),
  every: () => rx.every(notB),
  exhaust: () => inner(rx.exhaust()),
  exhaustAll: () => inner(rx.exhaustAll()),
  exhaustMap: () => rx.exhaustMap(later),
  expand: () => rx.expand(() => pause().pipe(rx.ignoreElements()), 1),
  filter: () => rx.filter(notB),
  finalize: () => rx.finalize(() => {}),
  find: () => rx.find(isB),
  findIndex: () => rx.findIndex(isB),
  first: () => rx.first(),
  flatMap: () => rx.flatMap(later),
  groupBy: () => flat(rx.groupBy(isB)),
  ignoreElements: () => rx.ignoreElements(),
  isEmpty: () => rx.isEmpty(),
  last: () => rx.last(),
  map: () => rx.map((value) => [value]),
  mapTo: () => rx.mapTo(0),
  materialize: () => rx.materialize(),
  max: () => rx.max(byBody),
  merge: () => legacy.merge(of(0)),
  mergeAll: () => inner(rx.mergeAll()),
  mergeMap: () => rx.mergeMap(later),
  mergeMapTo: () => rx.mergeMapTo(pause()),
  mergeScan: () => rx.mergeScan((values, value) => later(append(values, value)), []),
  mergeWith: () => rx.mergeWith(of(0)),
  min: () => rx.min(byBody),
  multicast: () => connected(rx.multicast(() => new Subject())),
  observeOn: () => rx.observeOn(asyncScheduler),
  onErrorResumeNext: () => legacy.onErrorResumeNext(of(0)),
  onErrorResumeNextWith: () => rx.onErrorResumeNextWith(of(0)),
  pairwise: () => rx.pairwise(),
  partition: () => (source) => legacy.partition(notB)(source)[0],
  pluck: () => rx.pluck("body"),
  publish: () => connected(rx.publish()),
  publishBehavior: () => connected(rx.publishBehavior(0)),
  publishLast: () => connected(rx.publishLast()),
  publishReplay: () => connected(rx.publishReplay(1)),
  race: () => legacy.race(NEVER),
  raceWith: () => rx.raceWith(NEVER),
  reduce: () => rx.reduce(append, []),
  refCount: () => connected(rx.publish()),
  repeat: () => rx.repeat(2),
  repeatWhen: () => rx.repeatWhen(() => NEVER),
  retry: () => rx.retry(1),
  retryWhen: () => rx.retryWhen(() => NEVER),
  sample: () => rx.sample(ticks),
  sampleTime: () => rx.sampleTime(PAUSE * 5),
  scan: () => rx.scan(append, []),
  sequenceEqual: () => rx.sequenceEqual(NEVER),
  share: () => rx.share(),
  shareReplay: () => rx.shareReplay({ bufferSize: 1, refCount: true }),
  single: () => rx.single(),
  skip: () => rx.skip(1),
  skipLast: () => rx.skipLast(1),
  skipUntil: () => rx.skipUntil(NEVER),
  skipWhile: () => rx.skipWhile(notB),
  startWith: () => rx.startWith(0),
  subscribeOn: () => rx.subscribeOn(asyncScheduler),
  switchAll: () => inner(rx.switchAll()),
  switchMap: () => rx.switchMap(later),
  switchMapTo: () => rx.switchMapTo(pause()),
  switchScan: () => rx.switchScan((values, value) => later(append(values, value)), []),
  take: () => rx.take(2),
  takeLast: () => rx.takeLast(1),
  takeUntil: () => rx.takeUntil(NEVER),
  takeWhile: () => rx.takeWhile(notB),
  tap: () => rx.tap(() => {}),
  throttle: () => rx.throttle(() => NEVER),
  throttleTime: () => rx.throttleTime(PAUSE, asyncScheduler, { trailing: true }),
  throwIfEmpty: () => rx.throwIfEmpty(),
  timeInterval: () => rx.timeInterval(),
  timeout: () => rx.timeout(60_000),
  timeoutWith: () => rx.timeoutWith(60_000, EMPTY),
  timestamp: () => rx.timestamp(),
  toArray: () => rx.toArray(),
  window: () => flat(rx.window(ticks)),
  windowCount: () => flat(rx.windowCount(1, 2)),
  windowTime: () => flat(rx.windowTime(PAUSE * 5)),
  windowToggle: () => flat(rx.windowToggle(NEVER, pause)),
  windowWhen: () => flat(rx.windowWhen(() => ticks)),
  withLatestFrom: () => rx.withLatestFrom(NEVER),
  zip: () => legacy.zip(NEVER),
  zipAll: () => inner(rx.zipAll()),
  zipWith: () => rx.zipWith(of(0)),
};

/** The operators that can answer a value at once with something that doesn't show which it was. */
export const REPLACING = ["every", "findIndex", "isEmpty", "mapTo"];

/** The functions of "rxjs" that are neither classes nor pipeable. */
export const NOT_PIPEABLE = `animationFrames bindCallback bindNodeCallback connectable defer empty
  firstValueFrom forkJoin from fromEvent fromEventPattern generate identity iif interval
  isObservable lastValueFrom never noop of pairs pipe range scheduled throwError timer using`
  .split(/\s+/);
