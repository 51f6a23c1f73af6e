// The core's scripts, through the user's own Redis client.

interface Script {
  source: string;
  sha: string;
}

// The build fills these in from `core/src/cluster`.
declare const LEASE_SCRIPT: Script;
declare const NODES_SCRIPT: Script;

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
  readonly #prefix: string;

  constructor(client: RedisClient, prefix: string) {
    if (typeof client?.eval !== "function") throw new TypeError("redis: expected a client from ioredis or node-redis");
    this.#client = client;
    this.#prefix = prefix;
  }

  lease(key: string, parameters: string[]): Promise<unknown> {
    return this.#run(LEASE_SCRIPT, key, parameters);
  }

  async countNodes(node: string): Promise<number> {
    return Number(await this.#run(NODES_SCRIPT, "1:nodes", [node]));
  }

  async #run({ source, sha }: Script, name: string, rest: string[]): Promise<unknown> {
    const [client, key] = [this.#client, `${this.#prefix}:${name}`];
    const options = { keys: [key], arguments: rest };
    try {
      return await ("evalSha" in client ? client.evalSha(sha, options) : client.evalsha(sha, 1, key, ...rest));
    } catch (error) {
      // NOSCRIPT means that the script did not run, so sending its source cannot charge twice. Passing the key routes
      // it to the cluster node that lacks the script.
      if (!`${error}`.includes("NOSCRIPT")) throw error;
      return "evalSha" in client ? client.eval(source, options) : client.eval(source, 1, key, ...rest);
    }
  }
}
