import { onFirstUse } from "../../store/first-use";
import { Connections } from "./connections";
import type { PostgresDriver } from "./driver";
import { columnsOf } from "./encoding";
import {
  DEADLOCK,
  NEEDS_TRANSACTION,
  postgresFailure,
  READ_ONLY,
  SERIALIZATION_FAILURE,
  sqlState,
} from "./errors";
import { migrate, quoteSchema } from "./migrate";

type Values = (string | Uint8Array)[];

const CURED_BY_A_TRANSACTION = [NEEDS_TRANSACTION, SERIALIZATION_FAILURE, READ_ONLY];
/** A process that freezes before its commit must not keep the locks. */
const OWN_TRANSACTION = [
  "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
  "SET LOCAL idle_in_transaction_session_timeout = 3000",
];

/**
 * Runs the store's own statements: after the migration, on the primary, and at read committed. Each is one
 * round trip, until one shows that the default isolation is stricter or that a pooler sends reads to a standby.
 * From then on each gets a transaction, which sets the level and which poolers send to the primary.
 */
export class Database<Tx> {
  readonly driver: PostgresDriver<Tx>;
  readonly connections: Connections;
  /** The schema's name, quoted. */
  readonly schema: string;
  readonly ready: () => Promise<void> | undefined;
  #needsTransactions = false;

  constructor(driver: PostgresDriver<Tx>, schema: string) {
    this.driver = driver;
    this.connections = Connections.of(driver);
    this.schema = quoteSchema(schema);
    this.ready = onFirstUse((signal) =>
      migrate(this.connections.query, schema, signal).catch((error) => {
        throw postgresFailure(error, this.schema);
      }),
    );
  }

  async rows(
    text: string,
    values: Values,
    signal: AbortSignal | undefined,
  ): Promise<[string, ...string[]][]> {
    const migrating = this.ready();
    if (migrating) await migrating;
    for (let tries = 1; ; tries++) {
      const isWrapped = this.#needsTransactions;
      try {
        const running = isWrapped
          ? this.connections.queryInTransaction(OWN_TRANSACTION, text, values, signal)
          : this.connections.query(text, values, signal);
        return (await running).map(columnsOf);
      } catch (error) {
        const state = sqlState(error) ?? "";
        if (!isWrapped && CURED_BY_A_TRANSACTION.includes(state)) this.#needsTransactions = true;
        else if (state !== DEADLOCK || tries > 2) throw postgresFailure(error, this.schema);
      }
    }
  }

  /** Gives the one value of a statement. */
  async value(text: string, values: Values, signal: AbortSignal | undefined): Promise<string> {
    const [row] = await this.rows(text, values, signal);
    return row?.[0] as string;
  }
}
