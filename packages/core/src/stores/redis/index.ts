/**
 * Claims and state on Redis, with `ioredis` or `redis`, on one server or a cluster. It has no inbox and no
 * `transaction`.
 *
 * @example
 * ```ts
 * import { once } from "@hooks/core";
 * import { redisStore } from "@hooks/core/redis";
 * import { Redis } from "ioredis";
 *
 * const store = redisStore(new Redis());
 * await once(store, "welcome:42", () => console.log("sent"));
 * ```
 *
 * @module
 */

import { HooksError } from "../../errors/hooks-error";
import { refuseUnknownOptions } from "../../options/names";
import { assertOption } from "../../options/values";
import {
  ABANDONED_AFTER_MS,
  type ClaimResult,
  type Settlement,
  type StateEntry,
  type Store,
} from "../../store/contract";
import { assertReadable } from "../../store/errors";
import { onFirstUse } from "../../store/first-use";
import { driverFor, type IoredisClient, type NodeRedisClient } from "./clients";
import * as scripts from "./scripts";

export type { IoredisClient, NodeRedisClient };

/** The options of {@link redisStore}. */
export interface RedisStoreOptions {
  /** Starts every key, as a hash tag, so on a cluster one store lives on one shard. Default: `hooks`. */
  prefix?: string;
  /** Accepts a server that may evict keys, or will not say, and so may forget that an event was handled. Default: `false`. */
  allowEviction?: boolean;
}

const FORMAT_VERSION = 1;
const CLAIM_RESULTS: Record<string, ClaimResult> = { c: "claimed", b: "busy", d: "done" };

function refuseEviction(memoryInfo: string): void {
  const policy = /^maxmemory_policy:(\S+)/m.exec(memoryInfo)?.[1];
  if (policy === "noeviction") return;
  const message =
    policy === undefined
      ? "Redis will not say whether it evicts keys, which would let an event run twice. Allow this user " +
        "`INFO`, or make sure that maxmemory-policy is noeviction and pass `allowEviction: true`."
      : `Redis has maxmemory-policy ${policy}, so it may forget claims and let an event run twice. ` +
        "Set it to noeviction, or pass `allowEviction: true`.";
  throw new HooksError("store_unsafe", message, { status: 503 });
}

/** A running claim's key outlives its lease; see the scripts. */
function timeToLive({ to, afterMs }: Settlement): string {
  return String(to === "running" ? afterMs + ABANDONED_AFTER_MS : afterMs);
}

const tagged = (value: string | null): string => (value === null ? "" : `=${value}`);

/**
 * Keeps claims and state on Redis. They last as well as the server's persistence does.
 *
 * @param client - An `ioredis` client or cluster, or a connected `redis` client or cluster.
 */
export function redisStore(client: IoredisClient | NodeRedisClient, options: RedisStoreOptions = {}): Store {
  refuseUnknownOptions("redisStore", options, { prefix: true, allowEviction: true });
  const { prefix = "hooks", allowEviction = false } = options;
  const driver = driverFor(client);
  assertOption(
    typeof prefix === "string" && /^[^{}]+$/.test(prefix),
    "`prefix` must be text with no braces.",
  );
  const claimPrefix = `{${prefix}}:claim:`;
  const stateKeys = [`{${prefix}}:state`, `{${prefix}}:state-keys`];

  async function evaluate(
    script: string,
    keys: string[],
    args: string[],
    signal?: AbortSignal,
  ): Promise<unknown> {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", driver.dropSilentConnections);
    try {
      return await driver.evaluate(script, keys, args);
    } finally {
      signal?.removeEventListener("abort", driver.dropSilentConnections);
    }
  }

  const ready = onFirstUse(async (signal) => {
    const reply = await evaluate(scripts.SET_UP, [`{${prefix}}:format`], [`${FORMAT_VERSION}`], signal);
    const [version, memoryInfo] = reply as unknown[];
    assertReadable("The Redis store", Number(version), FORMAT_VERSION);
    if (!allowEviction) refuseEviction(String(memoryInfo));
  });

  async function run(script: string, keys: string[], args: string[], signal?: AbortSignal): Promise<unknown> {
    await ready();
    return evaluate(script, keys, args, signal);
  }

  async function perClaim(
    script: string,
    items: readonly Settlement[],
    signal?: AbortSignal,
  ): Promise<string[]> {
    const args: string[] = [];
    items.forEach((item, index) => {
      const next = items[index + 1];
      if (next?.token === item.token && next.to === item.to && next.afterMs === item.afterMs) return;
      args.push(String(index + 1), item.token, item.to, timeToLive(item));
    });
    const keys = items.map(({ key }) => claimPrefix + key);
    return String(await run(script, keys, args, signal)).split("");
  }

  return {
    async claim(requests, signal) {
      const leases = requests.map(({ key, token, leaseMs }) => ({
        key,
        token,
        to: "running" as const,
        afterMs: leaseMs,
      }));
      return (await perClaim(scripts.CLAIM, leases, signal)).map(
        (letter) => CLAIM_RESULTS[letter] as ClaimResult,
      );
    },
    settle: async (settlements, signal) =>
      (await perClaim(scripts.SETTLE, settlements, signal)).map((digit) => digit === "1"),
    // Redis expires the keys itself.
    prune: async () => 0,
    async readState(keys, signal) {
      const values = (await run(scripts.READ_STATE, stateKeys, [...keys], signal)) as unknown[];
      return values.map(String).map((value) => (value === "" ? null : value.slice(1)));
    },
    async listState(prefix, after, limit, signal) {
      const range = [after < prefix ? `[${prefix}` : `(${after}`, `(${prefix}\x7f`, `${limit}`];
      const flat = (await run(scripts.LIST_STATE, stateKeys, range, signal)) as unknown[];
      const entries: StateEntry[] = [];
      for (let i = 0; i < flat.length; i += 2)
        entries.push({ key: String(flat[i]), value: String(flat[i + 1]) });
      return entries;
    },
    async writeState(writes, signal) {
      const args = writes.flatMap(({ key, value, expect }) => [
        key,
        tagged(value),
        expect === undefined ? "?" : tagged(expect),
      ]);
      return String(await run(scripts.WRITE_STATE, stateKeys, args, signal)) === "written";
    },
  };
}
