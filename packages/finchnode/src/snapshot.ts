import { isObject } from "@hooks/core/provider";
import * as z from "zod";
import { type Call, hasId, isAccessEnded, isId, reader, refusedWith } from "./endpoints";
import { texts } from "./fields";

/** An active consent. What the snapshot does not say of it is `undefined`. */
export interface ActiveReceipt {
  id: string;
  categories: string[] | undefined;
  source: string | undefined;
}

/** A subject's records in one answer. It is the only one that lists their receipts. */
export interface Snapshot {
  categories: string[];
  receipts: ActiveReceipt[];
  data: Record<string, unknown>;
  meta: unknown;
}

interface Body {
  categories: string[];
  consent: { receiptIds: string[]; receipts?: unknown };
  data?: unknown;
  meta?: unknown;
}

const readSnapshot = reader<Body>("a snapshot", () =>
  z.object({ categories: texts, consent: z.object({ receiptIds: texts }) }),
);

/** The parts of `data` that a category has besides its own. This is inferred from their names. */
const SIDE_PARTS: Record<string, string[]> = {
  medications: ["medicationAdministrations", "medicationDispenses"],
  labs: ["diagnosticReports"],
  encounters: ["appointments", "careTeam"],
  documents: ["clinicalNotes"],
};

function isEmpty(part: unknown): boolean {
  return (
    part === undefined || part === null || (typeof part === "object" && Object.values(part).every(isEmpty))
  );
}

/** A category's records as text, or `""` if it has none. */
export function partOf({ data }: Snapshot, category: string): string {
  const names = [category, ...(Object.hasOwn(SIDE_PARTS, category) ? (SIDE_PARTS[category] ?? []) : [])];
  const parts = names.map((name) => (Object.hasOwn(data, name) ? data[name] : undefined));
  return isEmpty(parts) ? "" : JSON.stringify(parts);
}

async function request(call: Call, subject: string, only: readonly string[] | undefined): Promise<Snapshot> {
  const body = await readSnapshot(call, ["users", subject, "records"], {
    query: { categories: only?.join(",") },
  });
  const described: Record<string, unknown>[] = [body.consent.receipts].flat().filter(hasId) as never;
  const receipts = body.consent.receiptIds.map((id) => {
    const { categories, source } = described.find((each) => each.id === id) ?? {};
    return {
      id,
      categories: Array.isArray(categories) ? categories : undefined,
      source: isId(source) ? source : undefined,
    };
  });
  return {
    categories: body.categories,
    receipts,
    data: isObject(body.data) ? body.data : {},
    meta: body.meta,
  };
}

/** Reads the snapshot, of `only` some categories if they are given. Gives `undefined` if all consent has ended. */
export async function getSnapshot(
  call: Call,
  subject: string,
  only?: readonly string[],
): Promise<Snapshot | undefined> {
  try {
    return await request(call, subject, only);
  } catch (error) {
    if (!isAccessEnded(error)) throw error;
    if (refusedWith(error) === 410) return undefined;
  }
  // One category that is not shared fails the request, and nothing says which.
  const whole: Snapshot = { categories: [], receipts: [], data: {}, meta: undefined };
  for (const category of only && only.length > 1 ? only : []) {
    const part = await getSnapshot(call, subject, [category]);
    if (part === undefined) return undefined;
    whole.categories.push(...part.categories);
    whole.receipts.push(
      ...part.receipts.filter(({ id }) => !whole.receipts.some((known) => known.id === id)),
    );
    whole.data = { ...whole.data, ...part.data };
    whole.meta = part.meta ?? whole.meta;
  }
  return whole;
}
