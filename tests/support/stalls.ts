// Has a quorum queue of a private broker stand still, as it does in an election or on a slow disk.

const processOf = (queue) => `whereis('%2F_${queue}')`;

/** Resolves when the queue has stopped. It goes on after `ms` milliseconds. */
export function suspend(broker, queue, ms) {
  return broker.ctl(
    "eval",
    `Queue = ${processOf(queue)}, sys:suspend(Queue),
     spawn(fun() -> timer:sleep(${ms}), sys:resume(Queue) end).`,
  );
}

/** From now on the queue stands `still` and is `running` by turns, for so many milliseconds. */
export function stutter(broker, queue, { still, running }) {
  return pauseInTurn(broker, queue, [[still, running]]);
}

/** Repeats a list of `[still, running]` times until the queue is deleted. */
export function pauseInTurn(broker, queue, times) {
  const list = times.map(([still, running]) => `{${still}, ${running}}`).join();
  return broker.ctl(
    "eval",
    `Queue = ${processOf(queue)},
     Pause = fun({Still, Running}) ->
       sys:suspend(Queue), timer:sleep(Still), sys:resume(Queue), timer:sleep(Running)
     end,
     spawn(fun Again() -> lists:foreach(Pause, [${list}]), Again() end).`,
  );
}
