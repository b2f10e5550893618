import { assertOption, MAX_TIMER_MS } from "../../../options/values";
import { type PostgresDriver, type PostgresQuery, runSteps, SUPPORTED_CLIENTS } from "../driver";
import { type OrmOptions, withPool } from "./orm";

/** The part of a Prisma client that the store uses. */
export interface PrismaDatabase<Tx> {
  /** Runs an interactive transaction. */
  $transaction(run: (tx: Tx) => Promise<void>, options: object): Promise<unknown>;
  /** Runs one statement. */
  $queryRawUnsafe(text: string, ...values: unknown[]): PromiseLike<unknown>;
}

/** Prisma would end a transaction after five seconds. The store's own limits apply instead. */
const TIME_LIMITS = { maxWait: 30_000, timeout: MAX_TIMER_MS };

function queryOn(client: unknown): PostgresQuery {
  return async (text, values) =>
    (await (client as PrismaDatabase<unknown>).$queryRawUnsafe(text, ...values)) as unknown[];
}

/** A driver for Prisma 7 on PostgreSQL. The `tx` is its own transaction client, which refuses late work itself. */
export function fromPrisma<Tx>(client: PrismaDatabase<Tx>, options: OrmOptions = {}): PostgresDriver<Tx> {
  const { _activeProvider: provider = "postgresql" } = Object(client);
  assertOption(
    typeof client?.$transaction === "function" && provider.startsWith("postgres"),
    `\`fromPrisma\` takes a Prisma client for PostgreSQL. ${SUPPORTED_CLIENTS}`,
  );
  const driver: PostgresDriver<Tx> = {
    query: queryOn(client),
    async transaction(steps) {
      await client.$transaction((tx) => runSteps(steps, tx, queryOn(tx)), TIME_LIMITS);
    },
  };
  return withPool("fromPrisma", driver, options);
}
