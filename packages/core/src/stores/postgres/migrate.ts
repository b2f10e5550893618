import { HooksError } from "../../errors/hooks-error";
import { assertOption } from "../../options/values";
import { assertReadable, storeUnavailable } from "../../store/errors";
import { sleep, withJitter } from "../../time/clock";
import type { PostgresQuery } from "./driver";
import { columnsOf } from "./encoding";
import { INSUFFICIENT_PRIVILEGE, isOutage, LOCK_NOT_AVAILABLE, sqlState, UNDEFINED_TABLE } from "./errors";
import { ROUTINES_VERSION, routines } from "./routines";
import { TABLE_MIGRATIONS } from "./tables";

export const DEFAULT_SCHEMA = "hooks";
const TABLES_VERSION = TABLE_MIGRATIONS.length;
/** Other replicas' acknowledgements queue behind a migration that waits for a lock, so it soon gives way. */
const LOCK_WAIT_MS = 250;
const TRIES = 6;

/** The row of the `format` table. `version` is the oldest version of the tables that a release may be written for. */
interface Versions {
  version: number;
  tables?: number;
  routines?: number;
}

export function quoteSchema(schema: string): string {
  assertOption(
    typeof schema === "string" && /^[a-z_][\w-]{0,62}$/i.test(schema),
    "`schema` must be up to 63 letters, digits, underscores and hyphens, and start with a letter or underscore.",
  );
  return `"${schema}"`;
}

/**
 * The SQL that makes the store's tables and routines, or upgrades them, for teams whose application may not.
 * Run it before you deploy each release. It is safe to run again, from several places at once, and while
 * the release before is serving. The application's role then needs `USAGE` on the schema, `SELECT`, `INSERT`,
 * `UPDATE` and `DELETE` on its tables, and `EXECUTE` on its routines.
 */
export function postgresSchemaSql(schema: string = DEFAULT_SCHEMA): string {
  const s = quoteSchema(schema);
  // A version is also its column's default, so that it survives a restore of the schema without its rows.
  const record = (column: string, version: number): string =>
    `ALTER TABLE ${s}.format ALTER ${column} SET DEFAULT ${version}; UPDATE ${s}.format SET ${column} = DEFAULT;`;
  const migrations = TABLE_MIGRATIONS.map(
    (migration, from) => `IF has_tables <= ${from} THEN${migration(s)}\nEND IF;`,
  );
  return `DO $setup$ DECLARE has_tables int := 0; has_routines int := 0; BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('@hooks set-up ${schema}', 0));
PERFORM set_config('lock_timeout', '${LOCK_WAIT_MS}', true), set_config('client_min_messages', 'warning', true);
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '${schema}') THEN CREATE SCHEMA ${s}; END IF;
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = '${schema}' AND tablename = 'format') THEN
  INSERT INTO ${s}.format (version) SELECT 1 WHERE NOT EXISTS (SELECT FROM ${s}.format);
  SELECT coalesce((to_jsonb(f) ->> 'tables')::int, 1), coalesce((to_jsonb(f) ->> 'routines')::int, 1)
  INTO has_tables, has_routines FROM ${s}.format f;
END IF;
${migrations.join("\n")}
IF has_tables < ${TABLES_VERSION} THEN ${record("tables", TABLES_VERSION)} END IF;
IF has_routines < ${ROUTINES_VERSION} THEN${routines(s)}
${record("routines", ROUTINES_VERSION)}
END IF;
END $setup$;
`;
}

async function isCurrent(query: PostgresQuery, schema: string, signal: AbortSignal): Promise<boolean> {
  const read = `SELECT to_jsonb(f)::text FROM ${quoteSchema(schema)}.format f`;
  const [row] = await query(read, [], signal).catch((error) => {
    if (sqlState(error) === UNDEFINED_TABLE) return [];
    throw error;
  });
  if (row === undefined) return false;
  const { version, tables = 1, routines = 1 }: Versions = JSON.parse(columnsOf(row)[0]);
  assertReadable(`The PostgreSQL schema "${schema}"`, version, TABLES_VERSION);
  return tables >= TABLES_VERSION && routines >= ROUTINES_VERSION;
}

/** Brings the schema up to this release. A newer one is used as it is, unless it says that it cannot be. */
export async function migrate(query: PostgresQuery, schema: string, signal: AbortSignal): Promise<void> {
  for (let tries = 1; !(await isCurrent(query, schema, signal)); tries++) {
    try {
      // With no signal: on a large table it is better finished late than started again.
      await query(postgresSchemaSql(schema), []);
      return;
    } catch (error) {
      const state = sqlState(error);
      if (state === INSUFFICIENT_PRIVILEGE) {
        const message =
          `The store's tables and routines in "${schema}" must be made or upgraded, and this role may not do that. ` +
          `Have their owner run the SQL of \`postgresSchemaSql(${schema === DEFAULT_SCHEMA ? "" : `"${schema}"`})\`, from @hooks/core/postgres.`;
        throw new HooksError("store_forbidden", message, { status: 503 });
      }
      if (tries === TRIES && state === LOCK_NOT_AVAILABLE) {
        throw storeUnavailable(
          `The store's tables in "${schema}" must be upgraded, and a long transaction, such as a backup, is using them. ` +
            "The next call tries again.",
        );
      }
      // Otherwise it met a lock, or lost a race that an old snapshot hid from it.
      if (tries === TRIES || isOutage(error)) throw error;
      await sleep(withJitter(2 * LOCK_WAIT_MS), signal);
      signal.throwIfAborted();
    }
  }
}
