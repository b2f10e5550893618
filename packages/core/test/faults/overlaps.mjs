/** A fault excuses an attempt only if it did not commit, as when a frozen worker runs on without its lease. */
function unexcusedAttempts({ attempts, faults }) {
  const metFault = ({ startedAt, endedAt }) =>
    faults.some(({ from, to }) => startedAt <= to && endedAt >= from);
  return attempts.filter((attempt) => attempt.committed || !metFault(attempt));
}

/** Gives each pair of attempts that ran at the same time with the same key. */
export function findKeyOverlaps(replicas) {
  const attempts = replicas.flatMap(unexcusedAttempts).sort((a, b) => a.startedAt - b.startedAt);
  const lastToEnd = new Map();
  const overlaps = [];
  for (const attempt of attempts) {
    const earlier = lastToEnd.get(attempt.key);
    if (earlier?.endedAt > attempt.startedAt) overlaps.push([earlier, attempt]);
    if (!(earlier?.endedAt > attempt.endedAt)) lastToEnd.set(attempt.key, attempt);
  }
  return overlaps;
}
