import { assertOption, type OptionNames, wholeNumber } from "@hooks/core/provider";
import { type Call, getAllowedCategories, isId } from "../endpoints";
import { type Category, finchnodeRecordSchemas } from "../records";

/** Which feeds to read, and how many at once. */
export interface FeedOptions {
  /** Only these subjects. An empty list selects none. Default: every subject. */
  subjects?: readonly string[];
  /** Only these categories. An empty list selects none. Default: every category, new ones included. */
  categories?: readonly Category[];
  /** How many feeds are read at once, from 1 to 64. Default: 4. */
  concurrency?: number;
}

export const FEED_OPTIONS: OptionNames<FeedOptions> = { subjects: true, categories: true, concurrency: true };

function setOf(
  name: string,
  values: readonly string[] | undefined,
  clean: (value: string) => string,
): Set<string> | undefined {
  if (values === undefined) return undefined;
  assertOption(
    Array.isArray(values) && values.every(isId),
    `\`${name}\` must be a list of strings that are not blank.`,
  );
  return new Set(values.map(clean));
}

/** Checked {@link FeedOptions}. A run leaves alone whatever is saved about other feeds. */
export class Selection {
  readonly subjects: ReadonlySet<string> | undefined;
  readonly categories: ReadonlySet<string> | undefined;
  readonly concurrency: number;

  constructor(options: FeedOptions) {
    const { subjects, categories, concurrency = 4 } = options;
    this.subjects = setOf("subjects", subjects, (subject) => subject.trim());
    this.categories = setOf("categories", categories, (category) => category.trim().toLowerCase());
    this.concurrency = wholeNumber("concurrency", concurrency, 1, 64);
  }

  has({ subject, category }: { subject: string; category?: string }): boolean {
    if (this.subjects?.has(subject) === false) return false;
    return category === undefined || this.categories?.has(category) !== false;
  }

  get isEmpty(): boolean {
    return this.subjects?.size === 0 || this.categories?.size === 0;
  }

  /** The categories to ask a snapshot for, of those that are shared if that is known. `undefined` for all. */
  among(shared: readonly string[] | undefined): string[] | undefined {
    return this.categories && [...this.categories].filter((category) => shared?.includes(category) !== false);
  }

  /** A misspelt category would select nothing in silence, so FinchNode is asked about any that we do not know. */
  async refuseUnknownCategories(call: Call): Promise<void> {
    const unknown = [...(this.categories ?? [])].filter(
      (name) => !Object.hasOwn(finchnodeRecordSchemas, name),
    );
    if (unknown.length === 0) return;
    const allowed = await getAllowedCategories(call);
    const wrong = unknown.filter((name) => !allowed.includes(name));
    assertOption(
      wrong.length === 0,
      `\`categories\` has ${JSON.stringify(wrong)}, which this application cannot read. It can read ${JSON.stringify(allowed)}.`,
    );
  }
}
