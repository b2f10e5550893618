import { createMirror, type HooksError, memoryStore } from "@hooks/core";
import { virtualClock } from "@hooks/core/testing";
import {
  type FeedOptions,
  type FinchnodeClientOptions,
  type FinchnodeMirrorChange,
  finchnodeClient,
} from "../src";
import { type FinchnodeSimulatorOptions, finchnodeSimulator } from "../src/testing";

export const DAY_MS = 86_400_000;

/** An application's table, kept as the docs say to keep it. */
export class Copy {
  readonly rows = new Map<string, unknown>();
  readonly changes: FinchnodeMirrorChange[] = [];

  apply(change: FinchnodeMirrorChange) {
    this.changes.push(change);
    const group = `${change.subject}/${"category" in change ? `${change.category}/` : ""}`;
    if (change.type === "upsert") this.rows.set(group + change.id, change.record);
    else if (change.type === "delete") this.rows.delete(group + change.id);
    else for (const key of this.rows.keys()) if (key.startsWith(group)) this.rows.delete(key);
  }

  /** The types of the changes since the last call. */
  takeTypes() {
    return this.changes.splice(0).map((change) => change.type);
  }
}

export function refusal(status: number, code = "failed", headers: Record<string, string> = {}) {
  return Response.json({ error: { code } }, { status, headers });
}

export async function collect<Item>(items: AsyncIterable<Item>) {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export function failureOf(promise: Promise<unknown>) {
  return promise.then(
    () => Promise.reject(new Error("It did not fail.")),
    (error) => error as HooksError,
  );
}

export function setUp(
  options: FinchnodeSimulatorOptions = {},
  clientOptions: Partial<FinchnodeClientOptions> = {},
) {
  const clock = virtualClock(new Date("2027-01-01T00:00:00Z"));
  const simulator = finchnodeSimulator({ clock, ...options });
  const store = memoryStore({ now: clock.now });
  const copy = new Copy();
  const paths: string[] = [];
  const hooks: {
    // biome-ignore lint/suspicious/noExplicitAny: tests bend the bodies into any shape
    rewrite?: (body: any, path: string) => void;
    beforeApply?: (changes: FinchnodeMirrorChange[]) => void;
  } = {};
  const errors: unknown[] = [];
  const clientWith = (more: Partial<FinchnodeClientOptions>) =>
    finchnodeClient({
      apiKey: simulator.apiKey,
      baseUrl: "http://finchnode.test/api/v1",
      clock,
      maxRetries: 1,
      async fetch(url, init) {
        const path = new URL(url).pathname.slice("/api/v1".length);
        paths.push(path);
        const response = await simulator.fetch(url, init);
        if (!hooks.rewrite || !response.ok) return response;
        const body = await response.json();
        hooks.rewrite(body, path);
        return Response.json(body, { headers: response.headers });
      },
      ...clientOptions,
      ...more,
    });
  const client = clientWith({});
  const mirrorOf = (
    feeds?: FeedOptions,
    compareIntervalMs = DAY_MS,
    more: Partial<FinchnodeClientOptions> = {},
  ) =>
    createMirror({
      source: clientWith(more).source(feeds),
      store,
      name: "copy",
      now: clock.now,
      compareIntervalMs,
      onError: (error) => errors.push(error),
      apply(changes) {
        hooks.beforeApply?.(changes);
        for (const change of changes) copy.apply(change);
      },
    });
  return {
    simulator,
    clock,
    store,
    client,
    clientWith,
    copy,
    hooks,
    paths,
    errors,
    mirrorOf,
    shared: () =>
      new Map(
        simulator
          .sharedRecords()
          .map(({ subject, category, id, record }) => [`${subject}/${category}/${id}`, record]),
      ),
    async catchUp(feeds?: FeedOptions) {
      for await (const change of client.catchUp({ store, name: "copy", ...feeds })) copy.apply(change);
    },
    /** A new subject with `count` records in each category. */
    patient(count = 1, categories = ["labs"]) {
      const grant = simulator.grantConsent({ categories });
      const ids = categories.flatMap((category) =>
        Array.from({ length: count }, () => simulator.putRecord({ subject: grant.subject, category }).id),
      );
      return { ...grant, ids: ids as [string, string, ...string[]] };
    },
    /** Answers every request whose path matches with a refusal. */
    refuse(pattern: string, status: number, code?: string, headers?: Record<string, string>) {
      simulator.intercept(({ url }) => new RegExp(pattern).test(url) && refusal(status, code, headers));
    },
  };
}
