import { assertOption } from "../../options/values";
import { settlesWithin } from "../../time/clock";

/** The part of an `ioredis` client or cluster that the store uses. */
export interface IoredisClient {
  /** Sends any command. */
  call(command: string, args: string[]): Promise<unknown>;
  /** Listens for the loss of the connection. */
  on(event: "error", listener: () => void): unknown;
}

/** The part of a `redis` client or cluster that the store uses. */
export interface NodeRedisClient {
  /** Runs a script. */
  eval(script: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
  /** Listens for the loss of the connection. */
  on(event: "error", listener: () => void): unknown;
}

/** What the store needs of either client. */
export interface RedisDriver {
  /** Gives text, as a string or a `Buffer` by the client's settings, or a list of it. */
  evaluate(script: string, keys: string[], args: string[]): Promise<unknown>;
  /** Makes the client replace each connection that no longer answers. Neither notices one by itself. */
  dropSilentConnections(): void;
}

interface Connection {
  ping(): Promise<unknown>;
}

interface IoredisConnection extends Connection {
  status: string;
  disconnect(reconnect: boolean): void;
}

interface NodeRedisConnection extends Connection {
  isOpen: boolean;
  isReady: boolean;
  destroy(): void;
  connect(): Promise<unknown>;
}

const PING_WAIT_MS = 2000;
const drivers = new WeakMap<object, RedisDriver>();

/** The connection is the application's too, so it is dropped only if it also ignores a ping. */
function dropIfSilent<Each extends Connection>(
  connections: () => Each[],
  drop: (connection: Each) => unknown,
): () => void {
  const pinged = new Set<Each>();
  async function check(connection: Each): Promise<void> {
    pinged.add(connection);
    const isAlive = await settlesWithin(connection.ping(), PING_WAIT_MS);
    pinged.delete(connection);
    if (!isAlive) await drop(connection);
  }
  return () => {
    // The call that timed out has been reported, and so will the next be if this fails.
    for (const connection of connections()) if (!pinged.has(connection)) check(connection).catch(() => {});
  };
}

// EVAL, not EVALSHA: a script is small beside its batch, and a restarted server needs no reloading.

function ioredisDriver(client: IoredisClient): RedisDriver {
  const single = client as unknown as IoredisConnection & { nodes?(): IoredisConnection[] };
  return {
    evaluate: (script, keys, args) => client.call("eval", [script, String(keys.length)].concat(keys, args)),
    dropSilentConnections: dropIfSilent(
      () => single.nodes?.() ?? [single],
      (connection) => ["connect", "ready"].includes(connection.status) && connection.disconnect(true),
    ),
  };
}

function nodeRedisDriver(client: NodeRedisClient): RedisDriver {
  const single = client as unknown as NodeRedisConnection & { masters?: { client?: NodeRedisConnection }[] };
  const reopening = new Map<NodeRedisConnection, Promise<unknown>>();
  async function reopen(connection: NodeRedisConnection): Promise<void> {
    // One that knows of its outage is trying again already, and holds the application's commands meanwhile.
    if (!connection.isOpen || !(connection.isReady || reopening.has(connection))) return;
    connection.destroy();
    const opened = connection.connect();
    reopening.set(connection, opened);
    await opened.finally(() => reopening.get(connection) === opened && reopening.delete(connection));
  }
  return {
    evaluate: (script, keys, args) => client.eval(script, { keys, arguments: args }),
    dropSilentConnections: dropIfSilent(() => {
      // A sentinel client replaces its own connections, and would stay closed if reopening it failed.
      if ("getMasterNode" in client) return [];
      return single.masters?.flatMap((master) => master.client ?? []) ?? [single];
    }, reopen),
  };
}

export function driverFor(client: IoredisClient | NodeRedisClient): RedisDriver {
  const has = (method: string): boolean => typeof Object(client)[method] === "function";
  const isIoredis = has("call") && has("evalsha");
  assertOption(
    has("on") && (isIoredis || has("evalSha")),
    "`redisStore` takes a `Redis` or `Cluster` of `ioredis`, or a connected client or cluster of `redis`. " +
      "It takes no URL, promise or other client.",
  );
  let driver = drivers.get(client);
  if (driver === undefined) {
    // With no listener, losing the connection ends the process. The next command reports a real outage.
    client.on("error", () => {});
    driver = isIoredis ? ioredisDriver(client as IoredisClient) : nodeRedisDriver(client as NodeRedisClient);
    drivers.set(client, driver);
  }
  return driver;
}
