// Delivers events, most with keys and some twice, to replicas that start on the last release and are
// upgraded one by one, while faults strike them, their network and their database. It then counts each
// event's transactional writes. `waits.mjs` says what a wait is.
import { setTimeout as sleep } from "node:timers/promises";
import { seededRandom } from "@hooks/core/testing";
import { buildReleased } from "../../../../scripts/released.mjs";
import { monotonicMs, startReplica } from "../support/processes.mjs";
import { LEASE_MS, postgres, sqlite } from "./databases.mjs";
import { findKeyOverlaps } from "./overlaps.mjs";
import { eventNumbered, post } from "./traffic.mjs";
import { watchWaits } from "./waits.mjs";

const SENDERS = 32;
/** The senders pause here, so that a wait comes from a stall and not from a long line. */
const MAX_BACKLOG = 300;
const MAX_WAIT_MS = 5000;
const MAX_RECOVERY_MS = 30_000;
/** A run ends without the remaining events when none has finished for this long. */
const STRANDED_AFTER_MS = 15_000;

/** What is wrong with a run's result. */
export function failuresOf(result) {
  const limits = {
    lost: 0,
    writtenTwice: 0,
    stranded: 0,
    keyOverlaps: 0,
    longestWaitMs: MAX_WAIT_MS,
    slowestRecoveryMs: MAX_RECOVERY_MS,
  };
  return Object.entries(limits).flatMap(([name, limit]) =>
    result[name] <= limit ? [] : `${name} is ${result[name]}`,
  );
}

/** `rounds` is how often each kind of fault strikes after the upgrade. With `upgrade: false` there is none. */
export async function faultRun({ kind, events, rounds, upgrade = true, seed = 1, limitMs }) {
  const released = buildReleased();
  const database = await { postgres, sqlite }[kind]();
  const random = seededRandom(seed);
  const giveUpAt = Date.now() + limitMs;
  const everyReplica = [];
  const replicas = [];
  const tally = { acknowledged: 0, duplicates: 0, slowestRecoveryMs: 0, faults: {} };
  const pick = () => replicas[Math.floor(random() * replicas.length)];
  const waits = watchWaits(database, () => replicas.filter(({ isUp }) => isUp).length);
  let next = 0;
  let allowed = 0;
  let probes = 0;
  let isOver = false;

  async function until(condition) {
    while (!(await condition())) {
      if (isOver || Date.now() > giveUpAt)
        throw new Error(`The run did not end in time: ${JSON.stringify(tally)}`);
      await sleep(10);
    }
  }

  async function start({ release, batchSize }) {
    const { config, network } = await database.connect();
    const options = { leaseMs: LEASE_MS };
    const replica = await startReplica({
      database: config,
      mode: "inbox",
      work: true,
      options,
      release,
      batchSize,
    });
    everyReplica.push(Object.assign(replica, { release, batchSize, network, isUp: true, faults: [] }));
    if (network) replica.usePool({ connections: 2, queryMs: 20, forMs: limitMs });
    return replica;
  }

  async function restart(replica) {
    replica.isUp = false;
    await replica.kill();
    await replica.network?.close();
    const fresh = await start(replica);
    replicas[replicas.indexOf(replica)] = fresh;
    return fresh;
  }

  async function deliver(event) {
    await until(() => post(pick(), event));
    tally.acknowledged++;
  }

  /** Sends events to one replica until it has acknowledged one and started one, and gives how long that took. */
  async function timeUntilWorking(replica) {
    const [from, startedBefore] = [Date.now(), replica.started.length];
    let hasAcknowledged = false;
    while (
      !(hasAcknowledged && replica.started.length > startedBefore) &&
      Date.now() - from <= MAX_RECOVERY_MS
    ) {
      const probe = { id: `probe${probes++}`, announce: true };
      hasAcknowledged = await post(replica, probe);
      await deliver(probe);
      await sleep(50);
    }
    return Date.now() - from;
  }

  async function expectRecovery(replica) {
    const ms = await timeUntilWorking(replica);
    tally.slowestRecoveryMs = Math.max(tally.slowestRecoveryMs, ms);
    if (ms > MAX_RECOVERY_MS) await restart(replica);
  }

  const steps = {
    calm() {},
    kill: restart,
    crash: database.crash,
    cut: ({ network }) => network.cut(),
    async freeze(replica) {
      replica.isUp = false;
      replica.signal("SIGSTOP");
      await sleep(LEASE_MS * (0.5 + 1.5 * random()));
      replica.signal("SIGCONT");
      replica.isUp = true;
    },
    async halfOpen(replica) {
      // Enough slow writes for every handler of every replica, so that the silence meets them all in one.
      const slow = Array.from({ length: 40 }, () => ({ id: `slow${probes++}`, insertMs: 600 }));
      await Promise.all(slow.map(deliver));
      await sleep(300);
      replica.network.halfOpen();
      // What it had already taken may still start, and is no sign of recovery.
      await sleep(200);
      await expectRecovery(replica);
    },
    async loseCommitReply(replica) {
      let isLost = false;
      void replica.network.loseReplyTo("COMMIT", "cut").then(() => {
        isLost = true;
      });
      await until(async () => (await timeUntilWorking(replica)) && isLost);
    },
    async fillPool(replica) {
      replica.usePool({ connections: 10, queryMs: 1.5 * LEASE_MS, forMs: LEASE_MS });
      await sleep(1.5 * LEASE_MS);
    },
    // As a deploy does it: the new replica is up before the old one is told to stop. One works in batches.
    async upgrade() {
      const index = replicas.findIndex(({ release }) => release);
      const [old, fresh] = [replicas[index], await start({ batchSize: index === 1 ? 10 : undefined })];
      replicas[index] = fresh;
      await expectRecovery(fresh);
      old.signal("SIGTERM");
      await Promise.race([old.exited, sleep(5000)]);
      await old.kill();
      if (replicas.every(({ release }) => !release))
        tally.longestWaitBeforeUpgradeMs = waits.takeLongest().ms;
    },
    // An old replica that starts after a new one has migrated the database must still work.
    restartOld: async () => expectRecovery(await restart(replicas.find(({ release }) => release))),
  };

  function plan() {
    const faults = Array(rounds).fill(database.faults).flat();
    if (!upgrade) return faults;
    const furtherUpgrades = Array(database.replicas - 1)
      .fill(["freeze", "upgrade"])
      .flat();
    return ["calm", "kill", "upgrade", "restartOld", ...furtherUpgrades, ...faults];
  }

  // Each step strikes in the middle of its own share of the traffic.
  async function strike() {
    const names = plan();
    const share = Math.ceil(events / names.length);
    for (const name of names) {
      allowed += share;
      await until(() => next - SENDERS >= Math.min(allowed - share * 0.7, events - SENDERS));
      const [target, from] = [pick(), monotonicMs()];
      await steps[name](target);
      if (name === "calm") continue;
      tally.faults[name] = (tally.faults[name] ?? 0) + 1;
      // A thawed worker starts what it had taken, and half-open connections stay in a pool until next used.
      const to = monotonicMs() + (name === "halfOpen" ? MAX_RECOVERY_MS : LEASE_MS);
      // A crash meets every replica, and so does a process that freezes with SQLite's lock.
      for (const replica of name === "crash" || !target.network ? replicas : [target])
        replica.faults.push({ from, to });
    }
  }

  async function send() {
    for (let n = next++; n < events; n = next++) {
      await until(() => n < allowed && waits.open < MAX_BACKLOG);
      const event = eventNumbered(n);
      const duplicate = random() < 0.2 && post(pick(), { ...event, copy: true });
      await deliver(event);
      if (await duplicate) tally.duplicates++;
    }
  }

  const count = async (from) => Number((await database.query(`SELECT count(*) AS n FROM ${from}`))[0].n);
  const countOpen = () =>
    count(`${database.claims} WHERE queue IS NOT NULL AND status IN ('pending', 'running', 'waiting')`);

  async function untilFinishedOrStuck() {
    let last = { open: -1, at: 0 };
    await until(async () => {
      await sleep(200);
      const open = await countOpen();
      if (open !== last.open) last = { open, at: Date.now() };
      return open === 0 || Date.now() - last.at > STRANDED_AFTER_MS;
    });
  }

  try {
    for (let n = 0; n < database.replicas; n++) replicas.push(await start({ release: released }));
    await Promise.all([strike(), ...Array.from({ length: SENDERS }, send)]);
    await untilFinishedOrStuck();
    const longest = waits.takeLongest();
    await Promise.all(replicas.map((replica) => replica.kill()));
    const stranded = await countOpen();
    const written = await count(`(SELECT DISTINCT id FROM ${database.effects}) ids`);
    const overlaps = findKeyOverlaps(everyReplica);
    return {
      ...tally,
      takenOver: await count(`${database.claims} WHERE lapses > 0`),
      keyedAttempts: everyReplica.flatMap(({ attempts }) => attempts).length,
      keyOverlaps: overlaps.length,
      firstOverlap: overlaps[0],
      longestWaitMs: longest.ms,
      longestWaiting: longest.event,
      stranded,
      lost: tally.acknowledged - written - stranded,
      writtenTwice: (await count(database.effects)) - written,
    };
  } finally {
    isOver = true;
    await waits.stop();
    await Promise.all(everyReplica.map((replica) => replica.kill().then(replica.network?.close)));
    await database.close();
  }
}
