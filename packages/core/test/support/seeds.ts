import { seededRandom } from "../../src/testing";

/** The seeds from 1 to `count` whose history does not end right. An error names its seed. */
export async function failingSeeds(count, history) {
  const realRandom = Math.random;
  const seeds = [];
  for (let seed = 1; seed <= count; seed++) {
    // Retries are jittered, which moves the clock.
    Math.random = seededRandom(-seed);
    try {
      if (!(await history(seed))) seeds.push(seed);
    } catch (cause) {
      throw new Error(`Seed ${seed}`, { cause });
    } finally {
      Math.random = realRandom;
    }
  }
  return seeds;
}
