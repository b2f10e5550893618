import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { describe, expect, inject, test } from "vitest";
import { loadPostgres } from "../../../test/fixtures/v1/load.mjs";
import { deliver, errorLog, webhooks } from "../../../test/support/provider";
import { postgresProgram } from "../../../test/support/servers.mjs";
import { openPool, STRICT_LEVELS, uniqueName, withSetting } from "../../../test/support/stores";
import { createInbox, once } from "../..";
import { postgresSchemaSql, postgresStore } from ".";
import { ROUTINES_VERSION } from "./routines";

const url = inject("postgresUrl");
const use = (store, key = "k") => once(store, key, ({ transaction }) => transaction(() => 1));
const RAN = { ran: true, value: 1 };

async function setUp({ released = false } = {}) {
  const schema = uniqueName();
  if (released) await loadPostgres(url, schema);
  const admin = openPool(url);
  return {
    schema,
    admin,
    open: (at = url) => postgresStore(openPool(at), { schema }),
    versions: async () => (await admin.query(`SELECT * FROM ${schema}.format`)).rows,
    async limitedRole() {
      const role = uniqueName();
      await admin.query(`CREATE ROLE ${role} LOGIN`);
      return { role, roleUrl: url.replace("postgres@", `${role}@`) };
    },
  };
}

async function dumpSchema(schema) {
  const pgDump = postgresProgram("pg_dump");
  const { stdout } = await promisify(execFile)(pgDump, ["--schema-only", "--schema", schema, url]);
  return stdout.replace(/^(\\|--|SELECT pg_catalog|SET ).*\n/gm, "");
}

describe.skipIf(!url)("migrations", () => {
  test("an upgraded schema equals a new one, and no row changes", async () => {
    const [old, fresh] = [await setUp({ released: true }), await setUp()];
    const rows = async () =>
      (await old.admin.query(`SELECT xmin, key, status, due_at, body FROM ${old.schema}.claims ORDER BY key`))
        .rows;
    const before = await rows();
    await Promise.all([old, fresh].map(({ open }) => open().readState([])));
    expect([await rows(), await old.versions()]).toEqual([
      before,
      [{ version: 1, tables: 2, routines: ROUTINES_VERSION }],
    ]);
    expect((await dumpSchema(old.schema)).replaceAll(old.schema, fresh.schema)).toBe(
      await dumpSchema(fresh.schema),
    );
  });

  test.for(
    ["read committed", ...STRICT_LEVELS].flatMap((level) => [
      [level, false],
      [level, true],
    ]),
  )("at %s, eight replicas race to set up (from the release: %s)", async ([level, released]) => {
    const { open, versions } = await setUp({ released });
    const strict = withSetting(url, "default_transaction_isolation", level);
    const results = await Promise.all(Array.from({ length: 8 }, (_, n) => use(open(strict), `race${n}`)));
    expect([results, await versions()]).toEqual([
      Array(8).fill(RAN),
      [{ version: 1, tables: 2, routines: ROUTINES_VERSION }],
    ]);
  });

  test("a mended routine reaches the database while a backup reads its tables", async () => {
    const { open, admin, schema } = await setUp();
    await use(open());
    await admin.query(`UPDATE ${schema}.format SET routines = 1;
      CREATE OR REPLACE FUNCTION ${schema}.prune(most int) RETURNS int LANGUAGE sql AS 'SELECT -1'`);
    const backup = await admin.connect();
    await backup.query(`BEGIN; LOCK ${schema}.claims IN ACCESS SHARE MODE`);
    expect(
      await open()
        .prune(1)
        .finally(() => backup.release(true)),
    ).toBe(0);
  });

  test("the routines of a later release are left in place", async () => {
    const { open, admin, schema, versions } = await setUp();
    await admin.query(`${postgresSchemaSql(schema)} UPDATE ${schema}.format SET tables = 3, routines = 9;
      CREATE OR REPLACE FUNCTION ${schema}.prune(most int) RETURNS int LANGUAGE sql AS 'SELECT -1';
      ${postgresSchemaSql(schema)}`);
    expect([await open().prune(1), await versions()]).toEqual([-1, [{ version: 1, tables: 3, routines: 9 }]]);
  });

  test("an upgrade gives way to a long transaction, says so, and succeeds after it", async () => {
    const { open, admin, schema } = await setUp({ released: true });
    const backup = await admin.connect();
    await backup.query(`BEGIN; LOCK ${schema}.claims IN ACCESS SHARE MODE`);
    const store = open();
    const refused = expect(use(store)).rejects.toThrow("a long transaction, such as a backup");
    // What a replica of the release calls. It would fail if the upgrade kept its place in the lock's queue.
    for (let n = 0; n < 50; n++)
      await admin.query(`SELECT ${schema}.claim('{old${n}}', '{t}', '{1}'), pg_sleep(0.02)`);
    await refused.finally(() => backup.release(true));
    expect(await use(store)).toEqual(RAN);
  });

  test("a role that may not upgrade is told what to run, and then each grant that it lacks", async () => {
    const { open, admin, schema, limitedRole } = await setUp({ released: true });
    const { role, roleUrl } = await limitedRole();
    await admin.query(`GRANT USAGE ON SCHEMA ${schema} TO ${role};
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${schema} TO ${role}`);
    const store = open(roleUrl);
    await expect(use(store)).rejects.toMatchObject({
      code: "store_forbidden",
      message: expect.stringContaining(`postgresSchemaSql("${schema}")`),
    });
    await admin.query(
      `${postgresSchemaSql(schema)} REVOKE EXECUTE ON ALL ROUTINES IN SCHEMA ${schema} FROM PUBLIC`,
    );
    const { message } = await use(store).catch((error) => error);
    await admin.query(message.split("Run: ")[1].replaceAll("<role>", role));
    expect(await use(store)).toEqual(RAN);
  });

  test.for([false, true])("a restore of the schema alone works (from the release: %s)", async (released) => {
    const { open, admin, schema, versions } = await setUp({ released });
    if (!released) await use(open());
    const dump = await dumpSchema(schema);
    await admin.query(`DROP SCHEMA ${schema} CASCADE; SET LOCAL check_function_bodies = off; ${dump}`);
    expect([await use(open()), await versions()]).toEqual([
      RAN,
      [{ version: 1, tables: 2, routines: ROUTINES_VERSION }],
    ]);
  });

  test("events that a release left waiting behind nothing are handled", async () => {
    const { open, admin, schema } = await setUp();
    const inbox = (store) =>
      createInbox({ webhooks: webhooks(), store, key: () => "k", onError: errorLog().onError });
    for (const id of ["a", "b"]) await deliver(inbox(open()), { id });
    await admin.query(
      `UPDATE ${schema}.claims SET status = 'waiting', due_at = now() + interval '10 minutes'`,
    );
    expect(await inbox(open()).drain(() => {})).toMatchObject({ handled: 2 });
  });
});
