// Prisma's client has to be generated, so its tests are here. They are those that every other driver passes.
import { join } from "node:path";
import { fromPrisma, postgresStore } from "@hooks/core/postgres";
import { storeConformance } from "@hooks/core/testing";
import { PrismaPg } from "@prisma/adapter-pg";
import pg from "pg";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { driverSuite } from "../../core/test/support/driver-suite";
import { startPostgres } from "../../core/test/support/servers.mjs";
import { installed, ROOT, run } from "../src/support";

const folder = join(import.meta.dirname, "prisma");
// Generating needs no engine, and these keep it from downloading one or reporting home.
const offline = { CHECKPOINT_DISABLE: "1", PRISMA_SCHEMA_ENGINE_BINARY: process.execPath };
await run([installed("node22/bin/node"), installed("prisma/build/index.js"), "generate"], folder, offline);
const { PrismaClient } = await import("./prisma/generated/client");
const { addTask } = await import("./prisma/usage");

const server = await startPostgres();
const admin = new pg.Pool({ connectionString: server.url });
await admin.query('CREATE TABLE "Task" (id text PRIMARY KEY); CREATE TABLE effects (id text)');
afterAll(() => admin.end().then(server.stop));

function open(connectionString, max, sharesPool) {
  const pool = sharesPool ? new pg.Pool({ connectionString, max }) : undefined;
  const prisma = new PrismaClient({ adapter: new PrismaPg(pool ?? { connectionString, max }) });
  onTestFinished(() => prisma.$disconnect().then(() => pool?.end()));
  return {
    prisma,
    client: fromPrisma(prisma, { pool }),
    query: async (text) => prisma.$executeRawUnsafe(text),
  };
}

describe.each([
  ["with its pool", true],
  ["without its pool", false],
])("Prisma %s", (_name, sharesPool) => {
  const table = {
    insert: (tx, id) => tx.$executeRaw`INSERT INTO effects VALUES (${id})`,
    count: async (id) => (await admin.query("SELECT FROM effects WHERE id = $1", [id])).rowCount,
  };
  const openStore = () => postgresStore(open(server.url, 10, sharesPool).client);
  for (const check of storeConformance(openStore, { table })) test(check.name, check.run);

  driverSuite(server.url, {
    connect: (url, max) => open(url, max, sharesPool),
    execute: (tx, text) => tx.$executeRawUnsafe(text),
    extraRoundTrips: sharesPool ? 5 : 4,
    hidesConnections: !sharesPool,
    hidesLosses: !sharesPool,
    hidesStatements: true,
  });
});

test("a model's write commits once, past Prisma's own five seconds", async () => {
  const { prisma } = open(server.url, 10, false);
  expect(await addTask(prisma, "a", 5.5)).toEqual({ ran: true, value: { id: "a" } });
  expect([await addTask(prisma, "a"), await prisma.task.count()]).toEqual([{ ran: false }, 1]);
});

test("`tx` has the generated client's type", async () => {
  const flags = "--noEmit --strict --skipLibCheck --module esnext --moduleResolution bundler --target es2022";
  const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
  expect(await run([process.execPath, tsc, ...flags.split(" "), "usage.ts"], folder)).toBe("");
});
