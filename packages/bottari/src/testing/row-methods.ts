import { assertOption, wholeNumber } from "@hooks/core/provider";
import type { BottariEventType } from "../events";
import { canonicalId } from "../ids";
import { floorToMinute, MINUTE_MS } from "../query";
import type { BottariProperty, BottariRow } from "../rows";
import { DATABASE_ID } from "./events";
import type { Table, Version } from "./table";

/** What to write to a simulated row. */
export interface BottariRowInput {
  /** Sets the title property, `Name`. */
  title?: string;
  /** Sets these properties and keeps the others. */
  properties?: Record<string, BottariProperty>;
  /** Whether queries give only the row's `object` and `id` from now on. */
  partial?: boolean;
}

/** A simulator's data. Each write happens at the clock's time and emits its event. */
export interface BottariRowMethods {
  /** Adds a row, and gives it. */
  createRow(input?: BottariRowInput): BottariRow;
  /** Edits a live row, and gives it. */
  editRow(id: string, input?: BottariRowInput): BottariRow;
  /** Moves a live row to the trash. */
  trashRow(id: string): void;
  /** Brings a row back from the trash. */
  restoreRow(id: string): void;
  /** Deletes a live or trashed row for good. Only a live one gives an event, `page.deleted`. */
  purgeRow(id: string): void;
  /** Moves a row to another data source, or with the simulator's own `dataSourceId`, back. */
  moveRow(id: string, toDataSourceId?: string): void;
  /** Adds old rows with no events, `perMinute` (default 1) to a minute, ending ten minutes ago. Gives their ids. */
  seedRows(count: number, options?: { perMinute?: number }): string[];
  /** The live rows as written, in order of creation: what a copy should come to hold. */
  rows(): BottariRow[];
}

interface RowContext {
  table: Table;
  now: () => number;
  dataSourceId: string;
  trashChangesTime: boolean;
  announce(type: BottariEventType, id: string, data: object): void;
}

function propertiesOf({ title, properties }: BottariRowInput): Record<string, BottariProperty> {
  if (title === undefined) return { ...properties };
  return { Name: { id: "title", type: "title", title: [{ plain_text: title, href: null }] }, ...properties };
}

export function rowMethods(context: RowContext): BottariRowMethods {
  const { table, now, dataSourceId, trashChangesTime } = context;
  const user = { object: "user", id: "user-1" };

  function announce(type: BottariEventType, id: string, data?: object, parentId = dataSourceId): void {
    const parent = { id: DATABASE_ID, type: "database", data_source_id: parentId };
    context.announce(type, id, { parent, ...data });
  }

  function newVersion(input: BottariRowInput, minute: number): Version {
    const number = table.written.size + 1;
    const id = `row-${number}`;
    const time = new Date(minute).toISOString();
    const row: BottariRow = {
      object: "page",
      id,
      created_time: time,
      last_edited_time: time,
      created_by: user,
      last_edited_by: user,
      in_trash: false,
      parent: { type: "data_source_id", data_source_id: dataSourceId, database_id: DATABASE_ID },
      url: `https://bottari.example/${id}`,
      icon: null,
      cover: null,
      properties: propertiesOf({ ...input, title: input.title ?? `Row ${number}` }),
    };
    const partial = input.partial ?? false;
    return { id, minute, rank: table.nextRank(), state: "live", partial, json: JSON.stringify(row) };
  }

  function find(id: string, ...states: Version["state"][]): Version {
    const version = table.written.get(id);
    assertOption(version, "The simulator has no row with that id. Use one from `createRow` or `seedRows`.");
    assertOption(
      states.includes(version.state),
      `That row is ${version.state}; it must be ${states.join(" or ")}.`,
    );
    return version;
  }

  function rewrite(old: Version, state: Version["state"], edit?: BottariRowInput): string {
    const minute = edit || trashChangesTime ? floorToMinute(now()) : old.minute;
    const row: BottariRow = JSON.parse(old.json);
    const json = JSON.stringify({
      ...row,
      last_edited_time: new Date(minute).toISOString(),
      in_trash: state === "trashed",
      properties: { ...row.properties, ...propertiesOf(edit ?? {}) },
    });
    table.write({ ...old, minute, state, json, partial: edit?.partial ?? old.partial });
    return json;
  }

  return {
    createRow(input = {}) {
      const version = newVersion(input, floorToMinute(now()));
      table.write(version);
      announce("page.created", version.id);
      return JSON.parse(version.json);
    },
    editRow(id, input = {}) {
      const json = rewrite(find(id, "live"), "live", input);
      const updated_properties = Object.entries(propertiesOf(input)).map(([name, cell]) => cell?.id ?? name);
      if (updated_properties.length === 0) announce("page.content_updated", id);
      else announce("page.properties_updated", id, { updated_properties });
      return JSON.parse(json);
    },
    trashRow(id) {
      rewrite(find(id, "live"), "trashed");
      announce("page.deleted", id);
    },
    restoreRow(id) {
      rewrite(find(id, "trashed"), "live");
      announce("page.undeleted", id);
    },
    purgeRow(id) {
      const version = find(id, "live", "trashed");
      rewrite(version, "purged");
      if (version.state === "live") announce("page.deleted", id);
    },
    moveRow(id, toDataSourceId = "another-data-source") {
      const home = canonicalId(toDataSourceId) === canonicalId(dataSourceId);
      rewrite(find(id, "live", "elsewhere"), home ? "live" : "elsewhere");
      announce("page.moved", id, undefined, toDataSourceId);
    },
    seedRows(count, { perMinute = 1 } = {}) {
      const minutes = Math.ceil(wholeNumber("count", count, 0) / wholeNumber("perMinute", perMinute));
      const first = floorToMinute(now()) - (minutes + 10) * MINUTE_MS;
      const versions = Array.from({ length: count }, (_, index) => {
        const version = newVersion({}, first + Math.floor(index / perMinute) * MINUTE_MS);
        table.written.set(version.id, version);
        return version;
      });
      // In sort order each goes on the end of its listing, with nothing to shift.
      const sorted = versions.toSorted((a, b) => a.minute - b.minute || a.rank - b.rank);
      for (const version of sorted) table.write(version, true);
      return versions.map(({ id }) => id);
    },
    rows: () =>
      [...table.written.values()].filter(({ state }) => state === "live").map(({ json }) => JSON.parse(json)),
  };
}
