import { HooksError } from "../../../errors/hooks-error";
import { type PostgresDriver, SUPPORTED_CLIENTS } from "../driver";
import { fromPg } from "./pg";
import { isPgPool } from "./pg-pool";
import { fromPglite, isPglite } from "./pglite";
import { fromPostgresJs, isPostgresJs } from "./postgres-js";

/** The part of a Drizzle database that the store uses. */
export interface DrizzleDatabase<Tx> {
  /** Runs a transaction. */
  transaction(run: (tx: Tx) => Promise<void>): Promise<unknown>;
}

interface Session {
  transaction<T>(run: (tx: Transaction) => Promise<T>): Promise<T>;
}

interface Transaction {
  constructor: new (dialect: unknown, session: Session, schema: unknown) => unknown;
  dialect: unknown;
  schema: unknown;
}

/** Stands for any of the three clients, and sends nothing. */
const INERT_CLIENT = {
  query: async () => ({ rows: [] }),
  begin: (run: () => unknown) => run(),
  transaction: (run: () => unknown) => run(),
};

function driverOf(client: unknown): PostgresDriver<unknown> {
  if (isPgPool(client)) return fromPg(client);
  if (isPostgresJs(client)) return fromPostgresJs(client);
  if (isPglite(client)) return fromPglite(client);
  const message = `\`fromDrizzle\` takes a Drizzle database on a \`pg\` Pool, postgres.js or PGlite. ${SUPPORTED_CLIENTS}`;
  throw new HooksError("invalid_option", message);
}

/**
 * A driver for Drizzle 0.45 on a `pg` pool, postgres.js or PGlite. The `tx` is Drizzle's own transaction, with
 * your schema and logger. The store's statements go straight to the client.
 */
export function fromDrizzle<Tx>(db: DrizzleDatabase<Tx>): PostgresDriver<Tx> {
  const { $client, session } = Object(db) as { $client: unknown; session: Session };
  const driver = driverOf($client);
  const sessionOn = (client: unknown): Session => Object.create(session, { client: { value: client } });
  let model: Transaction | undefined;
  // Drizzle's own `transaction` would accept late writes and could not drop a dead connection. So the client's
  // driver runs the transaction, and Drizzle's object is made over that, after the model of one that sent nothing.
  return {
    ...driver,
    async transaction(steps) {
      model ??= await sessionOn(INERT_CLIENT).transaction(async (tx) => tx);
      const { constructor: DrizzleTransaction, dialect, schema } = model;
      await driver.transaction({
        ...steps,
        run: (client, query) =>
          steps.run(new DrizzleTransaction(dialect, sessionOn(client), schema) as Tx, query),
      });
    },
  };
}
