// Compiled by the test: `tx` must have the generated client's own type.
import { once } from "@hooks/core";
import { fromPrisma, postgresStore } from "@hooks/core/postgres";
import type { Prisma, PrismaClient } from "./generated/client";

export function addTask(prisma: PrismaClient, id: string, pauseSeconds = 0) {
  return once(postgresStore(fromPrisma(prisma)), id, ({ transaction }) =>
    transaction(async (tx) => {
      tx satisfies Prisma.TransactionClient;
      // @ts-expect-error no such model
      tx.nothing;
      await tx.$executeRaw`SELECT pg_sleep(${pauseSeconds})`;
      return tx.task.create({ data: { id } });
    }),
  );
}
