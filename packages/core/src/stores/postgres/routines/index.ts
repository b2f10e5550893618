import { claimRoutines } from "./claims";
import { enqueueRoutines } from "./enqueue";
import { lineRoutines } from "./lines";
import { stateRoutines } from "./state";
import { takeRoutines } from "./take";
import { transactionRoutines } from "./transactions";

/**
 * Raise it with any change to a routine: a database with a lower one has them all replaced. Replicas of the
 * release before go on calling them during a deploy, so a routine keeps its parameters and its result.
 */
export const ROUTINES_VERSION = 2;

export const routines = (quotedSchema: string): string =>
  [claimRoutines, stateRoutines, transactionRoutines, enqueueRoutines, lineRoutines, takeRoutines]
    .map((part) => part(quotedSchema))
    .join("\n");
