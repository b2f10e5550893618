// Running something once per key, on Redis.
import assert from "node:assert/strict";
import { IdempotencyConfig, makeIdempotent } from "@aws-lambda-powertools/idempotency";
import { CachePersistenceLayer } from "@aws-lambda-powertools/idempotency/cache";
import { once } from "@hooks/core";
import { redisStore } from "@hooks/core/redis";
import { createClient } from "@redis/client";
import { digestOf } from "../../lib/events.mjs";
import { concurrently, inTurn, options, peerRow, sized, timed } from "../../lib/measure.mjs";

const keys = Array.from({ length: sized(40_000) }, (_, index) => `evt_${digestOf(index)}`);

export default async function () {
  const client = await createClient({ url: options.redis, commandOptions: { timeout: undefined } }).connect();
  const side = (guard) => async () => {
    await client.flushAll();
    let runs = 0;
    const call = guard(async () => void runs++);
    const cost = await timed(keys.length, () => concurrently(64, keys.length, (at) => call(keys[at])));
    await concurrently(64, 1000, (at) => call(keys[at]));
    assert.equal(runs, keys.length, "Each key runs once, and a repeat does not.");
    assert.ok((await client.dbSize()) >= keys.length);
    return cost;
  };
  const samples = await inTurn("once-redis", {
    ours: side((fn) => {
      const store = redisStore(client);
      return (key) => once(store, key, fn);
    }),
    theirs: side((fn) => {
      const config = new IdempotencyConfig({ expiresAfterSeconds: 30 * 86_400 });
      config.registerLambdaContext({ getRemainingTimeInMillis: () => 20_000 });
      return makeIdempotent(fn, {
        persistenceStore: new CachePersistenceLayer({ client }),
        config,
        keyPrefix: "bench",
      });
    }),
  });
  const settings =
    "Redis: one `@redis/client` connection for both sides, with its per-command timer off. Powertools hashes the bare key, with no JMESPath, and has our lease and retention. Its local cache is off, as every key is new.";
  return [
    peerRow({
      label: "`once` on Redis, 64 callers",
      peer: "Powertools `makeIdempotent`",
      ...samples,
      atLeast: 3,
      settings,
    }),
  ];
}
