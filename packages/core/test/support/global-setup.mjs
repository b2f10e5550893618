import { installed, startPgBouncer, startPostgres, startRedis } from "./servers.mjs";

/** Starts one of each server for all test files. A test reads its URL with `inject`, and skips without one. */
export default async function setUp({ provide }) {
  const missing = Object.keys(installed).filter((name) => !installed[name]);
  const notice =
    `The tests that need ${missing.join(", ")} cannot run here. Install them with\n` +
    `  sudo apt-get install ${missing.join(" ")}\nor, on macOS,\n  brew install ${missing.join(" ").replace("-server", "")}`;
  if (missing.length > 0 && process.env.CI === "true") throw new Error(notice);

  const postgres = installed.postgresql && (await startPostgres({ max_connections: 300 }));
  const pgbouncer = postgres && installed.pgbouncer && (await startPgBouncer(postgres.port));
  const redis = installed["redis-server"] && (await startRedis());
  provide("postgresUrl", postgres?.url);
  provide("pgbouncerUrl", pgbouncer?.url);
  provide("redisUrl", redis?.url);

  return async () => {
    await Promise.all([postgres, pgbouncer, redis].map((server) => server?.stop()));
    if (missing.length > 0) console.warn(`\nSkipped. ${notice}\n`);
  };
}
