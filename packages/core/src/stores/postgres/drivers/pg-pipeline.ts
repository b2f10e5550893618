import { isObject } from "../../../encoding/json";
import type { PostgresClient } from "./pg-pool";

// The parts of `pg` on which its own extensions, such as pg-cursor, are built.
interface Wire {
  stream: { cork?(): void; uncork?(): void };
  parse(statement: { text: string }): void;
  bind(values: object): void;
  execute(portal: object): void;
}

interface Query {
  text?: unknown;
  values?: unknown;
  name?: unknown;
  rows?: unknown;
  callback?: (error: unknown, result: unknown) => void;
  submit(wire: Wire): unknown;
  handleCommandComplete(message: unknown, wire: Wire): void;
}

interface PureClient {
  constructor: { Query?: new (...values: unknown[]) => Query };
  connection?: Partial<Wire>;
  query(query: Query): unknown;
}

/** The arguments of `client.query` as a query, if it is an unnamed one with parameters that gives a promise. */
function plainQuery(client: PureClient, [config, ...rest]: unknown[]): Query | undefined {
  const { Query } = client.constructor;
  if (Query === undefined || client.connection?.parse === undefined) return undefined;
  if (typeof config !== "string" && (!isObject(config) || "submit" in config || "query_timeout" in config))
    return undefined;
  const query = new Query(config, ...rest);
  const { text, values, name, rows, callback } = query;
  const hasParameters = typeof text === "string" && Array.isArray(values) && values.length > 0;
  return hasParameters && !name && !rows && !callback ? query : undefined;
}

/**
 * Sends `statements` and a call of `client.query` in one round trip, or gives `undefined` if the call is not of a
 * kind that allows it. No Sync comes between them, so after a failure the server skips the rest.
 */
export function pipelined(
  client: PostgresClient,
  statements: readonly string[],
  call: unknown[],
): { statements: Promise<void>; result: Promise<unknown> } | undefined {
  const pure = client as unknown as PureClient;
  const query = plainQuery(pure, call);
  if (query === undefined) return undefined;
  const { submit, handleCommandComplete } = query;
  query.submit = (wire) => {
    wire.stream.cork?.();
    for (const text of statements) {
      wire.parse({ text });
      wire.bind({});
      wire.execute({});
    }
    const refusal = submit.call(query, wire);
    wire.stream.uncork?.();
    return refusal;
  };
  let unanswered = statements.length;
  query.handleCommandComplete = (message, wire) => {
    if (unanswered > 0) unanswered--;
    else handleCommandComplete.call(query, message, wire);
  };
  const result = new Promise((resolve, reject) => {
    query.callback = (error, rows) => (error ? reject(error) : resolve(rows));
  }).catch((error) => {
    // As `pg` does, so that the stack leads to the application and not to the socket.
    Error.captureStackTrace(error);
    throw error;
  });
  pure.query(query);
  return {
    statements: result.then(
      () => {},
      (error) => (unanswered > 0 ? Promise.reject(error) : undefined),
    ),
    result,
  };
}
