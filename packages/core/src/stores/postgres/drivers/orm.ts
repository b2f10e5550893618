import { refuseUnknownOptions } from "../../../options/names";
import { assertOption } from "../../../options/values";
import type { PostgresDriver } from "../driver";
import { fromPg } from "./pg";
import { closeSocket, isPgPool, type PostgresClient, type PostgresPool } from "./pg-pool";

/** The options of a driver whose ORM hides its connections. */
export interface OrmOptions {
  /**
   * The `pg` pool that the ORM was given. With it the store can keep a connection for its leases, close
   * half-open ones, and keep a lost one from ending the process. Default: none.
   */
  pool?: PostgresPool;
}

interface NoticeSource {
  on(event: "notice", listener: (notice: { message?: string }) => void): unknown;
}

/** A transaction of the ORM's that is running. */
interface Running {
  client?: PostgresClient;
  reject(error: unknown): void;
}

/**
 * Given the ORM's pool, runs the store's own statements straight on that. Transactions stay the ORM's, and each
 * raises a notice, which shows which connection it has.
 */
export function withPool<Tx>(
  owner: string,
  orm: PostgresDriver<Tx>,
  options: OrmOptions,
): PostgresDriver<Tx> {
  refuseUnknownOptions(owner, options, { pool: true });
  const { pool } = options;
  if (pool === undefined) return orm;
  assertOption(isPgPool(pool), "`pool` must be the `pg` Pool that the ORM was given.");
  const byNotice = new Map<string, Running>();
  const listenedTo = new WeakSet<object>();
  const events = pool as unknown as {
    on(event: "acquire", listener: (client: PostgresClient & NoticeSource) => void): void;
  };
  events.on("acquire", (client) => {
    if (listenedTo.has(client)) return;
    listenedTo.add(client);
    // The ORM would hear of the loss only at the callback's next statement.
    client.on("error", (error) => {
      for (const running of byNotice.values()) if (running.client === client) running.reject(error);
    });
    client.on("notice", ({ message = "" }) => {
      const running = byNotice.get(message);
      if (running) running.client = client;
    });
  });
  return {
    ...fromPg(pool),
    transaction(steps) {
      const notice = `hooks ${crypto.randomUUID()}`;
      const opening = [...steps.opening, `DO $$ BEGIN RAISE INFO '${notice}'; END $$`];
      steps.signal.addEventListener("abort", () => closeSocket(byNotice.get(notice)?.client));
      return new Promise<void>((resolve, reject) => {
        byNotice.set(notice, { reject });
        orm.transaction({ ...steps, opening }).then(resolve, reject);
      }).finally(() => byNotice.delete(notice));
    },
  };
}
