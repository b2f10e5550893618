import type { PostgresDriver } from "../driver";
import { PgConnection } from "./pg-connection";
import { PoolHealth, type PostgresClient, type PostgresPool, poolClosed } from "./pg-pool";
import { PgTransaction } from "./pg-transaction";

const drivers = new WeakMap<object, unknown>();

function createDriver<Client extends PostgresClient>(pool: PostgresPool<Client>): PostgresDriver<Client> {
  const health = new PoolHealth(pool);

  async function checkOut(): Promise<PgConnection<Client>> {
    const connection = new PgConnection(await health.checkOut(), health);
    if (!health.isIdle(connection.client)) await connection.reset();
    return connection;
  }

  return {
    poolSize: pool.options?.max,
    async query(text, values, signal) {
      const connection = await checkOut();
      return connection.query(text, values, signal).finally(() => connection.release());
    },
    async transaction(steps) {
      const connection = await checkOut();
      await connection
        .use(steps.signal, () => new PgTransaction(connection, steps).run())
        .finally(() => connection.release());
    },
    async reserve() {
      const connection = await checkOut();
      return {
        // `pool.end()` waits for this client, so the statement fails as it would on the pool, and gives it back.
        query: (text, values, signal) =>
          pool.ending ? Promise.reject(poolClosed()) : connection.query(text, values, signal),
        release: () => connection.release(),
      };
    },
  };
}

/** The one driver of a pool, whichever stores use it. */
export function fromPg<Client extends PostgresClient>(pool: PostgresPool<Client>): PostgresDriver<Client> {
  if (!drivers.has(pool)) drivers.set(pool, createDriver(pool));
  return drivers.get(pool) as PostgresDriver<Client>;
}
