import { expect, test } from "vitest";
import { ALL, onStores } from "../../test/support/stores";
import { memoryStore } from "..";
import { createCatchUp } from "./catch-up";

/** The numbers 0 to 5, two to a page. */
const numbers = (identity = "numbers") => ({
  identity: { provider: "test", address: "here", feed: identity },
  async *read(_task, { state }) {
    for (let next = (await state.get(["next"])) ?? 0; next < 6; next += 2) {
      yield { changes: [next, next + 1], save: [[["next"], next + 2]] };
    }
  },
});

async function read(changes, stopAt = undefined) {
  const seen = [];
  for await (const change of changes) {
    seen.push(change);
    if (change === stopAt) break;
  }
  return seen;
}

onStores(ALL, (create) => {
  test("a position never passes a change that the caller has not finished with", async () => {
    const catchUp = createCatchUp(numbers(), { store: await (await create()).open(), name: "a" });
    expect(await read(catchUp, 3)).toEqual([0, 1, 2, 3]);
    expect(await read(catchUp.pages())).toEqual([
      [2, 3],
      [4, 5],
    ]);
    expect(await read(catchUp)).toEqual([]);
    await catchUp.forget();
    expect(await read(catchUp)).toHaveLength(6);
  });

  test("a run whose position moved under it ends with an error, and moves nothing back", async () => {
    const catchUp = createCatchUp(numbers(), { store: await (await create()).open(), name: "a" });
    const slow = catchUp.pages()[Symbol.asyncIterator]();
    await slow.next();
    await read(catchUp);
    await expect(slow.next()).rejects.toMatchObject({ code: "position_conflict" });
    expect(await read(catchUp)).toEqual([]);
  });
});

test("a position belongs to one name and one feed, also where one name starts another", async () => {
  const store = memoryStore();
  const all = [
    ["a", "x"],
    ["ab", "x"],
    ["a", "xy"],
    ["a/x", ""],
  ].map(([name, feed]) => createCatchUp(numbers(feed), { store, name }));
  for (const each of all) expect(await read(each)).toHaveLength(6);
  await all[0].forget();
  expect(await Promise.all(all.map(async (each) => (await read(each)).length))).toEqual([6, 0, 0, 0]);
});

test("with no store every run starts afresh, and with one a name is required", async () => {
  const catchUp = createCatchUp(numbers(), {});
  expect([await read(catchUp), await read(catchUp)].flat()).toHaveLength(12);
  expect(() => createCatchUp(numbers(), { store: memoryStore() })).toThrow("`name`");
});

test("a position from a later release is refused", async () => {
  const store = memoryStore();
  await store.writeState([{ key: "position/a/test/here/numbers/next/", value: "[2,4]" }]);
  await expect(read(createCatchUp(numbers(), { store, name: "a" }))).rejects.toMatchObject({
    code: "store_version",
  });
});
