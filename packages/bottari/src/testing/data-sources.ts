import { assertOption, nonBlank } from "@hooks/core/provider";
import { canonicalId } from "../ids";

/** The data sources that the integration can read, under any spelling of their ids. */
export class DataSources {
  /** The one that is meant where none is named. */
  readonly first: string;
  readonly #ids = new Map<string, string>();

  constructor(first: string) {
    this.first = this.add(first);
  }

  add(id = `dataSource${this.#ids.size + 1}`): string {
    assertOption(!this.find(nonBlank("dataSourceId", id)), "The simulator already has that data source.");
    this.#ids.set(canonicalId(id), id);
    return id;
  }

  /** The id as it was spelled when the data source was added. */
  find(id: string): string | undefined {
    return this.#ids.get(canonicalId(id));
  }

  get(id = this.first): string {
    const found = this.find(nonBlank("dataSourceId", id));
    assertOption(found, "The simulator has no data source with that id. Call `addDataSource` first.");
    return found;
  }
}
