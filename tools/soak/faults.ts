import { setTimeout as sleep } from "node:timers/promises";
import type { Broker } from "../broker/mod.ts";
import { type Client, CLIENTS, type Pipeline } from "./pipeline.ts";
import type { Random } from "./random.ts";
import { RELAY, SUBSCRIBER } from "./route.ts";

export interface Fault {
  kind: string;
  /** Whether it lasts a second or more. */
  lasting: boolean;
  killsNode?: boolean;
  /** Whether it is a graceful deploy. That strikes alone, so that any repeat is known to be its doing. */
  isDeploy?: boolean;
  /** Does the slow part, such as finding a leader, so that the strike itself is immediate. */
  aim(pipeline: Pipeline, random: Random): Strike | Promise<Strike>;
}

export interface Strike {
  description: string;
  /** What it takes away, and only one strike at a time can. */
  victim: object;
  /** Breaks something, and resolves when it is there again. Recovery is the clients' business. */
  strike(): Promise<void>;
}

/** Deals from shuffled decks of twelve, so that even a short soak meets every fault. */
export function planFaults(count: number, random: Random): Fault[] {
  const deck = [
    ...CLIENTS.map(cut),
    ...CLIENTS.map(freeze),
    killLeader(RELAY.queue),
    killLeader(SUBSCRIBER.queue),
    killAnyNode,
    killRelay,
    deployRelay,
    deployRelay,
  ];
  const plan: Fault[] = [];
  while (plan.length < count) plan.push(...random.shuffled(deck));
  return plan.slice(0, count);
}

function cut(client: Client): Fault {
  return {
    kind: "cuts",
    lasting: false,
    aim({ proxies }, random) {
      const role = random.pick(
        client === "relay" ? ["consuming", "publishing"] as const : [undefined],
      );
      return {
        description: `cut the ${client}'s ${role ? `${role} link` : "links"}`,
        // Even a frozen link can be cut.
        victim: {},
        strike: () => Promise.resolve(proxies[client].forEach((proxy) => proxy.cut(role))),
      };
    },
  };
}

function freeze(client: Client): Fault {
  return {
    kind: "freezes",
    lasting: true,
    aim({ proxies }, random) {
      const seconds = random.between(1, 6);
      return {
        description: `freeze the ${client}'s links for ${seconds.toFixed(1)} s`,
        victim: proxies[client],
        async strike() {
          for (const proxy of proxies[client]) proxy.freeze();
          await sleep(seconds * 1000);
          for (const proxy of proxies[client]) proxy.restore();
        },
      };
    },
  };
}

function killLeader(queue: string): Fault {
  return {
    kind: "leader kills",
    lasting: true,
    killsNode: true,
    async aim({ nodes }) {
      const leader = await leaderOf(queue, nodes);
      return killNode(leader, `node ${nodes.indexOf(leader) + 1}, leader of the ${queue}'s queue`);
    },
  };
}

const killAnyNode: Fault = {
  kind: "other node kills",
  lasting: true,
  killsNode: true,
  aim({ nodes }, random) {
    const node = random.pick(nodes);
    return killNode(node, `node ${nodes.indexOf(node) + 1}`);
  },
};

const killRelay: Fault = {
  kind: "relay kills",
  lasting: false,
  aim: ({ relay }) => ({
    description: "kill -9 the relay",
    victim: relay,
    strike: () => relay.kill().then(() => void relay.start()),
  }),
};

const deployRelay: Fault = {
  kind: "deploys",
  lasting: false,
  isDeploy: true,
  aim: ({ relay }) => ({
    description: "deploy the relay",
    victim: relay,
    strike: () => relay.deploy(),
  }),
};

function killNode(node: Broker, label: string): Strike {
  return {
    description: `kill -9 ${label}`,
    victim: node,
    strike: () => node.kill().then(() => node.start()),
  };
}

/** Asks Raft itself, since the queue's record may still name a former leader. */
async function leaderOf(queue: string, nodes: Broker[]): Promise<Broker> {
  const answer = await nodes[0].ctl(
    "eval",
    `{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"${queue}">>)),
     {Name, _} = amqqueue:get_pid(Queue),
     {ok, [_, _, _], {_, Leader}} = ra:members({Name, node()}, 60000),
     Leader.`,
  );
  const leader = nodes.find(({ node }) => answer.includes(node));
  if (!leader) throw new Error(`Cannot find the leader of queue "${queue}" in: ${answer}`);
  return leader;
}
