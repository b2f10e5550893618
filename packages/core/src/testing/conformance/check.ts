import { HooksError } from "../../errors/hooks-error";
import type { Store } from "../../store/contract";
import { sleep } from "../../time/clock";

export const HOUR_MS = 3_600_000;

/** Two handles on the same data, and a way to make keys that no other check uses. */
export interface Fixture<S extends Store> {
  store: S;
  other: S;
  key(name: string): string;
}

export type Checks<S extends Store> = Record<string, (fixture: Fixture<S>) => Promise<void>>;

export function same(actual: unknown, expected: unknown, what: string): void {
  const [got, wanted] = [actual, expected].map((value) => JSON.stringify(value));
  if (got !== wanted) throw new HooksError("store_nonconforming", `${what}: expected ${wanted}, got ${got}.`);
}

/** Outlasts a lease or a retention of 1 ms. */
export const lapse = (): Promise<void> => sleep(25);

export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);
