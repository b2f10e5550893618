import { HooksError } from "../../../errors/hooks-error";
import type { PostgresDriver, PostgresTransaction } from "../driver";
import { PgConnection } from "./pg-connection";
import { PoolHealth, type PostgresClient, type PostgresPool, poolClosed } from "./pg-pool";

const drivers = new WeakMap<object, unknown>();

function refuseRelease(): never {
  throw new HooksError("transaction_misused", "Do not release `tx`: the store gives it back to the pool.");
}

/** The client as the callback sees it. Afterwards the real one serves others, so this one must not reach it. */
function fence<Client extends PostgresClient>(client: Client, assertOpen: () => void): Client {
  function query(...values: [string]): unknown {
    try {
      assertOpen();
    } catch (error) {
      return Promise.reject(error);
    }
    return client.query(...values);
  }
  return new Proxy(client, {
    get(target, name) {
      if (name === "query") return query;
      return name === "release" ? refuseRelease : Reflect.get(target, name);
    },
  });
}

async function transact<Client extends PostgresClient>(
  connection: PgConnection<Client>,
  { opening, run, assertOpen }: PostgresTransaction<Client>,
): Promise<void> {
  try {
    await connection.send(["BEGIN", ...opening].join("; "));
    const closing = await run(fence(connection.client, assertOpen), (text, values) =>
      connection.send(text, values),
    );
    await connection.send(`${closing}; COMMIT`);
  } catch (error) {
    await connection.send("ROLLBACK").catch(() => {});
    throw error;
  }
}

function createDriver<Client extends PostgresClient>(pool: PostgresPool<Client>): PostgresDriver<Client> {
  const health = new PoolHealth(pool);
  const checkOut = async (): Promise<PgConnection<Client>> =>
    new PgConnection(await health.checkOut(), health);
  return {
    poolSize: pool.options?.max,
    async query(text, values, signal) {
      const connection = await checkOut();
      return connection.query(text, values, signal).finally(() => connection.release());
    },
    async transaction(steps) {
      const connection = await checkOut();
      await connection
        .use(steps.signal, () => transact(connection, steps))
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
