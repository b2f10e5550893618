import { expect, inject, test } from "vitest";
import { DRIVERS } from "../../test/support/drivers";
import { workspace } from "../../test/support/mirrors";
import { uniqueName } from "../../test/support/stores";
import { createMirror, createMirrorGroup } from "..";
import { postgresStore } from "../stores/postgres";

test.skipIf(!inject("postgresUrl")).each(Object.keys(DRIVERS))(
  "on %s, a mirror and a group write through `tx`, and a row that the database refuses waits alone",
  async (name) => {
    const { connect, execute } = DRIVERS[name];
    const { client, query } = connect(inject("postgresUrl"));
    const [schema, table] = [uniqueName(), uniqueName()];
    await query(`CREATE TABLE ${table} (id text PRIMARY KEY CHECK (id NOT LIKE '%row-2'))`);
    const world = workspace();
    const { dataSourceId, clock } = world.simulator;
    world.simulator.seedRows(4);
    const source = world.client().source({ dataSourceId });
    const options = {
      store: postgresStore(client, { schema }),
      name: "copy",
      now: clock.now,
      onError() {},
      async apply(changes, tx, member = { scope: "lone" }) {
        for (const { id } of changes)
          await execute(tx, `INSERT INTO ${table} VALUES ('${member.scope} ${id}')`);
      },
    };
    const mirror = createMirror({ ...options, source });
    const group = createMirrorGroup({ ...options, source: () => source });
    const member = { scope: "acme", id: dataSourceId };
    await expect(mirror.sync()).rejects.toThrow();
    await group.add(member);
    await group.sync();
    const failing = [{ about: { id: "row-2" }, code: "change_refused" }];
    expect([await mirror.status(), await group.statusOf(member)]).toMatchObject([{ failing }, { failing }]);
    const rows = await query(`SELECT id FROM ${table}`);
    expect(rows.rows ?? rows).toHaveLength(6);
  },
);
