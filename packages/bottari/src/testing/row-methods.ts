import {
  assertOption,
  nonBlank,
  type OptionNames,
  refuseUnknownOptions,
  wholeNumber,
} from "@hooks/core/provider";
import { floorToMinute, MINUTE_MS } from "../catch-up/query";
import type { BottariEventType } from "../events";
import type { BottariProperty, BottariRow } from "../rows";
import type { DataSources } from "./data-sources";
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

/** Names one of a simulator's data sources. */
export interface InDataSource {
  /** An id from `addDataSource`. Default: the simulator's own `dataSourceId`. */
  dataSourceId?: string;
}

/** A simulator's data. Each write happens at the clock's time and emits its event. */
export interface BottariRowMethods {
  /** Adds an empty data source to the workspace, with no event, and gives its id. */
  addDataSource(id?: string): string;
  /** Adds a row, and gives it. */
  createRow(input?: BottariRowInput & InDataSource): BottariRow;
  /** Edits a live row, and gives it. */
  editRow(id: string, input?: BottariRowInput): BottariRow;
  /** Moves a live row to the trash. */
  trashRow(id: string): void;
  /** Brings a row back from the trash. */
  restoreRow(id: string): void;
  /** Deletes a live or trashed row for good. Only a live one gives an event, `page.deleted`. */
  purgeRow(id: string): void;
  /** Moves a live row to one of the simulator's data sources, or by default to one that cannot be queried. */
  moveRow(id: string, toDataSourceId?: string): void;
  /** Adds old rows with no events, `perMinute` (default 1) to a minute, ending ten minutes ago. Gives their ids. */
  seedRows(count: number, options?: InDataSource & { perMinute?: number }): string[];
  /** One data source's live rows as written, in order of creation: what a copy should come to hold. */
  rows(options?: InDataSource): BottariRow[];
}

interface RowContext {
  table: Table;
  now: () => number;
  dataSources: DataSources;
  trashChangesTime: boolean;
  announce(type: BottariEventType, id: string, data: object): void;
}

const ROW_OPTIONS: OptionNames<BottariRowInput> = { title: true, properties: true, partial: true };

function parentOf(dataSourceId: string): BottariRow["parent"] {
  return { type: "data_source_id", data_source_id: dataSourceId, database_id: DATABASE_ID };
}

function propertiesOf({ title, properties }: BottariRowInput): Record<string, BottariProperty> {
  if (title === undefined) return { ...properties };
  return { Name: { id: "title", type: "title", title: [{ plain_text: title, href: null }] }, ...properties };
}

export function rowMethods(context: RowContext): BottariRowMethods {
  const { table, now, dataSources, trashChangesTime } = context;
  const user = { object: "user", id: "user-1" };

  function announce(type: BottariEventType, { id, dataSourceId }: Version, data?: object): void {
    const parent = { id: DATABASE_ID, type: "database", data_source_id: dataSourceId };
    context.announce(type, id, { parent, ...data });
  }

  function newVersion(dataSourceId: string, input: BottariRowInput, minute: number): Version {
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
      parent: parentOf(dataSourceId),
      url: `https://bottari.example/${id}`,
      icon: null,
      cover: null,
      properties: propertiesOf({ ...input, title: input.title ?? `Row ${number}` }),
    };
    const partial = input.partial ?? false;
    const json = JSON.stringify(row);
    return { id, dataSourceId, minute, rank: table.nextRank(), state: "live", partial, json };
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

  function rewrite(old: Version, state: Version["state"], edit?: BottariRowInput): Version {
    const minute = edit || trashChangesTime ? floorToMinute(now()) : old.minute;
    const row: BottariRow = JSON.parse(old.json);
    const json = JSON.stringify({
      ...row,
      last_edited_time: new Date(minute).toISOString(),
      in_trash: state === "trashed",
      parent: parentOf(old.dataSourceId),
      properties: { ...row.properties, ...propertiesOf(edit ?? {}) },
    });
    const version = { ...old, minute, state, json, partial: edit?.partial ?? old.partial };
    table.write(version);
    return version;
  }

  return {
    addDataSource: (id) => dataSources.add(id),
    createRow(input = {}) {
      refuseUnknownOptions("createRow", input, { ...ROW_OPTIONS, dataSourceId: true });
      const version = newVersion(dataSources.get(input.dataSourceId), input, floorToMinute(now()));
      table.write(version);
      announce("page.created", version);
      return JSON.parse(version.json);
    },
    editRow(id, input = {}) {
      refuseUnknownOptions("editRow", input, ROW_OPTIONS);
      const version = rewrite(find(id, "live"), "live", input);
      const updated_properties = Object.entries(propertiesOf(input)).map(([name, cell]) => cell?.id ?? name);
      if (updated_properties.length === 0) announce("page.content_updated", version);
      else announce("page.properties_updated", version, { updated_properties });
      return JSON.parse(version.json);
    },
    trashRow(id) {
      announce("page.deleted", rewrite(find(id, "live"), "trashed"));
    },
    restoreRow(id) {
      announce("page.undeleted", rewrite(find(id, "trashed"), "live"));
    },
    purgeRow(id) {
      const version = find(id, "live", "trashed");
      rewrite(version, "purged");
      if (version.state === "live") announce("page.deleted", version);
    },
    moveRow(id, toDataSourceId = "another-data-source") {
      const dataSourceId = dataSources.find(nonBlank("toDataSourceId", toDataSourceId)) ?? toDataSourceId;
      announce("page.moved", rewrite({ ...find(id, "live"), dataSourceId }, "live"));
    },
    seedRows(count, options = {}) {
      refuseUnknownOptions("seedRows", options, { dataSourceId: true, perMinute: true });
      const { perMinute = 1 } = options;
      const dataSourceId = dataSources.get(options.dataSourceId);
      const minutes = Math.ceil(wholeNumber("count", count, 0) / wholeNumber("perMinute", perMinute));
      const first = floorToMinute(now()) - (minutes + 10) * MINUTE_MS;
      const versions = Array.from({ length: count }, (_, index) => {
        const version = newVersion(dataSourceId, {}, first + Math.floor(index / perMinute) * MINUTE_MS);
        table.written.set(version.id, version);
        return version;
      });
      // In sort order each goes on the end of its listing, with nothing to shift.
      const sorted = versions.toSorted((a, b) => a.minute - b.minute || a.rank - b.rank);
      for (const version of sorted) table.write(version, true);
      return versions.map(({ id }) => id);
    },
    rows(options = {}) {
      refuseUnknownOptions("rows", options, { dataSourceId: true });
      const dataSourceId = dataSources.get(options.dataSourceId);
      return [...table.written.values()]
        .filter((version) => version.state === "live" && version.dataSourceId === dataSourceId)
        .map(({ json }) => JSON.parse(json));
    },
  };
}
