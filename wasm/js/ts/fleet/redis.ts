// Weir's scripts, through the user's own Redis client.

interface Script {
  source: string;
  sha: string;
}

/** @internal As in `rules/src/fleet/redis.rs`. */
export type Command = [script: "lease" | "nodes" | "orders", keys: string[], rest: string[]];

// The build fills these in from the Lua files.
declare const SCRIPTS: Record<Command[0], Script>;

interface IoRedis {
  evalsha(sha: string, keys: number, ...rest: string[]): Promise<unknown>;
  eval(source: string, keys: number, ...rest: string[]): Promise<unknown>;
}

interface NodeRedis {
  evalSha(sha: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
  eval(source: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
}

/** A client, or a cluster client, from ioredis or node-redis. */
export type RedisClient = IoRedis | NodeRedis;

/** @internal */
export class Redis {
  readonly #client: RedisClient;
  /** A script's first run brings its source, or a distant store would need two trips within one timeout. */
  readonly #sent = new Set<Command[0]>();
  readonly isCluster: boolean;
  /** What ioredis puts before every key by itself. */
  readonly keyPrefix: string;

  constructor(client: RedisClient) {
    if (typeof client?.eval !== "function") throw new TypeError("redis: expected a client from ioredis or node-redis");
    const { isCluster, options } = client as { isCluster?: boolean; options?: { keyPrefix?: string } };
    this.#client = client;
    this.isCluster = isCluster ?? "masters" in client;
    this.keyPrefix = `${options?.keyPrefix ?? ""}`;
  }

  /** Runs the commands at once, and joins their answers into one list. */
  async run(commands: Command[]): Promise<unknown> {
    if (commands.length > 1) return (await Promise.all(commands.map((command) => this.#runOne(command)))).flat();
    const answer = await this.#runOne(commands[0] as Command);
    return Array.isArray(answer) ? answer : [answer];
  }

  #runOne([script, keys, rest]: Command): Promise<unknown> {
    const [client, { source, sha }, options] = [this.#client, SCRIPTS[script], { keys, arguments: rest }];
    // Passing the keys routes the source to the cluster node that lacks it.
    const withSource = (): Promise<unknown> =>
      "evalSha" in client ? client.eval(source, options) : client.eval(source, keys.length, ...keys, ...rest);
    if (!this.#sent.has(script)) {
      this.#sent.add(script);
      return withSource();
    }
    const sent =
      "evalSha" in client ? client.evalSha(sha, options) : client.evalsha(sha, keys.length, ...keys, ...rest);
    return sent.catch((error) => (`${error}`.includes("NOSCRIPT") ? withSource() : Promise.reject(error)));
  }
}
