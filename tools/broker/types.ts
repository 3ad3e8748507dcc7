/** Options for `startBroker`. */
export interface BrokerOptions {
  /** The AMQP port. Default: a free one. */
  port?: number;
  /** The management UI's port. Without it the plugin stays off. */
  managementPort?: number;
  /**
   * Extra lines for `rabbitmq.conf`. Give a listener its address too, as in
   * `listeners.ssl.1 = 127.0.0.1:5671`: a bare port listens on every interface. Under Docker,
   * further listeners and this machine's files are out of reach.
   */
  config?: string;
  /** Plugins to enable, of those that come with RabbitMQ, such as `rabbitmq_auth_mechanism_ssl`. */
  plugins?: string[];
}

/** A RabbitMQ node that ends, at the latest, when this process does. */
export interface Broker extends AsyncDisposable {
  /** `amqp://127.0.0.1:<port>`. The login is guest/guest. */
  readonly url: string;
  /** The AMQP port. */
  readonly port: number;
  /** The Erlang node name. */
  readonly node: string;
  /** RabbitMQ's version, such as `4.2.5`. */
  readonly version: string;
  /** Runs `rabbitmqctl` on this node and returns its stdout. Rejects with its stderr. */
  ctl(...args: string[]): Promise<string>;
  /** Kills the Erlang VM with SIGKILL. The data stays. */
  kill(): Promise<void>;
  /** Starts again after `kill()`, with the same ports and data. Resolves when AMQP answers. */
  start(): Promise<void>;
  /** Ends the node for good and removes its data. */
  stop(): Promise<void>;
}

/** Clustered nodes. Disposal stops them all. */
export interface Cluster extends AsyncDisposable {
  readonly nodes: Broker[];
}

/** One way to run a node: as local processes, or in a container. */
export interface Runner {
  readonly node: string;
  launch(): Launch;
  ctl(args: string[]): Promise<string>;
  /** Removes what the node leaves behind, once it is dead. */
  remove(): Promise<void>;
}

/** One life of a node, from its start to its death. */
export interface Launch {
  /** Resolves with what the node printed, when it has ended. */
  readonly ended: Promise<{ stdout: string; stderr: string }>;
  kill(): Promise<void>;
}
