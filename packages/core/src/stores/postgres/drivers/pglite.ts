import { assertOption } from "../../../options/values";
import { type PostgresDriver, type PostgresQuery, runSteps, SUPPORTED_CLIENTS } from "../driver";

/** The part of a PGlite database that the store uses. */
export interface PgliteDatabase<Tx> {
  /** Runs a transaction. */
  transaction(run: (tx: Tx) => Promise<void>): Promise<unknown>;
  /** Resolves once it has started. */
  readonly waitReady: Promise<void>;
}

interface Queryable {
  query(text: string, values: unknown[]): Promise<{ rows: unknown[] }>;
}

export function isPglite(client: unknown): client is PgliteDatabase<unknown> {
  return "waitReady" in Object(client);
}

function queryOn(client: unknown): PostgresQuery {
  return async (text, values) => (await (client as Queryable).query(text, values)).rows;
}

/** A driver for PGlite. The `tx` is its own `Transaction`. It has one connection, so transactions take turns. */
export function fromPglite<Tx>(db: PgliteDatabase<Tx>): PostgresDriver<Tx> {
  assertOption(isPglite(db as unknown), `\`fromPglite\` takes a PGlite database. ${SUPPORTED_CLIENTS}`);
  return {
    poolSize: 1,
    query: queryOn(db),
    async transaction(steps) {
      await db.transaction((tx) => runSteps(steps, fence(tx as object, steps.assertOpen) as Tx, queryOn(tx)));
    },
  };
}

function fence(tx: object, assertOpen: (text?: unknown) => void): object {
  return new Proxy(tx, {
    get(target, name) {
      const member: unknown = Reflect.get(target, name);
      if (typeof member !== "function" || !Object.hasOwn(target, name)) return member;
      return async (...values: unknown[]) => {
        assertOpen(Array.isArray(values[0]) ? values[0].join("?") : values[0]);
        return member.apply(target, values);
      };
    },
  });
}
