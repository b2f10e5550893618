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

/**
 * Given the ORM's pool, runs the store's own statements straight on that. Transactions stay the ORM's, and each
 * raises a notice, which shows whose connection to close if it is given up.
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
  const clientsByNotice = new Map<string, PostgresClient | undefined>();
  const listenedTo = new WeakSet<object>();
  const events = pool as unknown as {
    on(event: "acquire", listener: (client: PostgresClient & NoticeSource) => void): void;
  };
  events.on("acquire", (client) => {
    if (listenedTo.has(client)) return;
    listenedTo.add(client);
    // The statement that is using it fails as well, and reports the loss.
    client.on("error", () => {});
    client.on("notice", ({ message = "" }) => {
      if (clientsByNotice.has(message)) clientsByNotice.set(message, client);
    });
  });
  return {
    ...fromPg(pool),
    async transaction(steps) {
      const notice = `hooks ${crypto.randomUUID()}`;
      clientsByNotice.set(notice, undefined);
      steps.signal.addEventListener("abort", () => closeSocket(clientsByNotice.get(notice)));
      const opening = [...steps.opening, `DO $$ BEGIN RAISE INFO '${notice}'; END $$`];
      await orm.transaction({ ...steps, opening }).finally(() => clientsByNotice.delete(notice));
    },
  };
}
