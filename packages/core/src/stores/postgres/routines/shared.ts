// Routines keep their plans between calls without named statements, which PgBouncer cannot route. A plan
// made while a table is empty must still suit it when full, hence the planner settings.
export const header = (returns: string, ...off: string[]): string =>
  `${returns && `RETURNS ${returns} `}LANGUAGE plpgsql
SET lock_timeout = '3s' SET plan_cache_mode = force_generic_plan SET jit = off
${["seqscan", "bitmapscan", ...off].map((plan) => `SET enable_${plan} = off`).join(" ")}`;

export const after = (ms: string | number): string => `moment + ${ms} * interval '1 millisecond'`;

export const READ_COMMITTED =
  "current_setting('transaction_isolation') IN ('read committed', 'read uncommitted')";
