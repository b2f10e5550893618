// What a FinchNode mirror does with 300 requests a minute, for patients who share ten categories.
import "../../lib/virtual-time.mjs";
import assert from "node:assert/strict";
import { finchnodeClient } from "@hooks/finchnode";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { boundRow, duration } from "../../lib/bounds.mjs";
import { number, options } from "../../lib/measure.mjs";
import { slowly, startMirror } from "../../lib/running-mirror.mjs";
import { clock, HOUR, MINUTE, play, SECOND, sleep } from "../../lib/virtual-time.mjs";

const LIMIT = 300;
const FEEDS_EACH = 10;
const LOST_CHANGE_TARGETS = { 600: 30 * MINUTE, 2000: HOUR, 20000: 12 * HOUR };
const SIZES = options.sizes ?? (options.quick ? [600] : [30, 600, 2000, 20_000]);
const SAMPLES = 5;

function kindOf(url) {
  const [, subject, , category] = new URL(url).pathname.split("/").slice(3);
  if (subject === undefined) return { kind: "list" };
  return { kind: category === undefined ? "snapshot" : "feed", subject };
}

function setUp(patients) {
  const simulator = finchnodeSimulator({ clock, requestsPerMinute: LIMIT });
  const subjects = Array.from({ length: patients }, () => simulator.grantConsent().subject);
  for (const subject of subjects) simulator.putRecord({ subject, category: "labs" });
  simulator.deliverTo(() => new Response());
  const world = {
    simulator,
    subjects,
    requests: { list: 0, snapshot: 0, feed: 0 },
    held: new Set(),
    /** Each is called after an answer has been made, until it gives `true`. */
    watchers: new Set(),
    awaited: new Map(),
  };
  const clientOf = (fetch, more) =>
    finchnodeClient({
      apiKey: simulator.apiKey,
      baseUrl: "http://127.0.0.1/api/v1",
      fetch: slowly(fetch),
      ...more,
    });
  async function counted(url, init) {
    const response = await simulator.fetch(url, init);
    const request = kindOf(url);
    world.requests[request.kind]++;
    for (const watcher of world.watchers) if (watcher(request, url)) world.watchers.delete(watcher);
    return response;
  }
  world.application = clientOf(simulator.fetch, { maxRetries: 0, maxWaitMs: 0 });
  world.mirror = startMirror(
    () => clientOf(counted).source(),
    (changes) => {
      for (const { type, subject, id } of changes) {
        if (type === "upsert") world.held.add(subject);
        else if (type !== "reset") world.held.delete(subject);
        world.awaited.get(type === "upsert" ? id : `${type} ${subject}`)?.();
      }
    },
  );
  return world;
}

/** The time from now until a change reaches `apply`. */
function timeTo({ awaited }, name) {
  const startedAt = Date.now();
  return new Promise((resolve) => awaited.set(name, () => resolve(Date.now() - startedAt)));
}

/** Acts just after the first request that matches, which is the worst moment for a change to go unannounced. */
function justAfter({ watchers }, matches, act) {
  return new Promise((resolve) => {
    watchers.add((request, url) => {
      if (!matches(request, url)) return false;
      resolve(act(request));
      return true;
    });
  });
}

async function deliveredRemovals(world) {
  const { simulator, mirror, held } = world;
  const times = [];
  for (const [act, type] of [
    [simulator.revokeConsent, "access_ended"],
    [simulator.requestDeletion, "deletion_requested"],
  ]) {
    // An odd wait, to fall at different points of the rate limit's minute and of the polls.
    await sleep(13_300);
    const [subject] = held;
    act({ subject });
    const applied = timeTo(world, `${type} ${subject}`);
    await mirror.tell(simulator);
    times.push(await applied);
  }
  return times;
}

/** Events that take all of the limit that they may, for minutes. */
async function burstOfEvents({ simulator, mirror, held }) {
  for (const subject of [...held].slice(-400)) {
    simulator.putRecord({ subject, category: "vitals" });
    await mirror.tell(simulator);
  }
}

/** A small source reads every feed at each check, and so has a second chance to notice. */
function lostRevocation(world, isSmall) {
  const [subject] = world.held;
  const isLastLook = ({ kind }, url) =>
    isSmall ? url.includes(`${subject}/records/vitals`) : kind === "list" && !url.includes("cursor=");
  return justAfter(world, isLastLook, () => {
    world.simulator.revokeConsent({ subject });
    return timeTo(world, `access_ended ${subject}`);
  });
}

function lostChange(world, isSmall) {
  const isLook = ({ kind, subject }, url) =>
    (isSmall ? url.includes("/labs") : kind === "snapshot") &&
    world.subjects.indexOf(subject) > 0.9 * world.subjects.length;
  return justAfter(world, isLook, ({ subject }) =>
    timeTo(world, world.simulator.putRecord({ subject, category: "labs" }).id),
  );
}

async function load(world, patients) {
  const { mirror, requests, application } = world;
  const startedAt = Date.now();
  const result = { refused: 0, removals: [], lostRevocations: [] };
  let loading = true;
  async function callEveryThreeSeconds() {
    for (; loading; await sleep(2900)) {
      // It answers 404, and counts against the limit all the same.
      await application.receipt("rcpt_NONE").catch(({ status }) => {
        if (status === 429) result.refused++;
      });
    }
  }
  async function disturb() {
    while (world.held.size < 2) await sleep(SECOND);
    for (let round = 0; round < SAMPLES && loading; round++)
      result.removals.push(...(await deliveredRemovals(world)));
    if (loading) result.lostRevocations.push(await lostRevocation(world));
  }
  const others = Promise.all([callEveryThreeSeconds(), disturb()]);
  await mirror.loaded();
  loading = false;
  result.loadMs = Date.now() - startedAt;
  result.perFeed = (requests.snapshot + requests.feed) / (patients * FEEDS_EACH);
  await others;
  assert.equal(world.held.size, world.simulator.sharedRecords().length);
  return result;
}

async function life(patients) {
  const world = setUp(patients);
  const { requests, mirror } = world;
  const result = await load(world, patients);

  const before = { ...requests };
  const quietMinutes = 120;
  await sleep(quietMinutes * MINUTE);
  const perMinute = (kind) => (requests[kind] - before[kind]) / quietMinutes;
  result.share = (perMinute("list") + perMinute("snapshot") + perMinute("feed")) / LIMIT;
  result.allFeedsMs = ((world.held.size * FEEDS_EACH) / perMinute("feed")) * MINUTE;

  const isSmall = perMinute("snapshot") < 1;
  const changes = [];
  for (let round = 0; round < (isSmall ? 1 : SAMPLES); round++) {
    changes.push(lostChange(world, isSmall));
    result.removals.push(...(await deliveredRemovals(world)));
    result.lostRevocations.push(await lostRevocation(world, isSmall));
  }
  result.lostChangeMs = Math.max(...(await Promise.all(changes)));
  await burstOfEvents(world);
  for (let round = 0; round < SAMPLES; round++) result.removals.push(...(await deliveredRemovals(world)));
  await mirror.stop();
  return result;
}

export default async function () {
  const rows = [];
  for (const patients of SIZES) {
    const result = await play(() => life(patients));
    const per = `${number(patients)} patients`;
    const percent = (share) => `${number(share * 100)}%`;
    const lostRevocationMs = Math.max(...result.lostRevocations);
    const sizing = [
      number(patients),
      duration(result.loadMs),
      duration(lostRevocationMs),
      duration(result.lostChangeMs),
      duration(result.allFeedsMs),
      percent(result.share),
    ];
    rows.push({ label: "FinchNode: the first load takes", per, first: duration(result.loadMs), sizing });
    if (!(patients in LOST_CHANGE_TARGETS)) continue;
    rows.push(
      boundRow(
        "A delivered revocation or deletion reaches `apply`",
        per,
        Math.max(...result.removals),
        5 * SECOND,
        duration,
      ),
      boundRow("A revocation whose event was lost", per, lostRevocationMs, 10 * MINUTE, duration),
      boundRow(
        "Another change whose event was lost",
        per,
        result.lostChangeMs,
        LOST_CHANGE_TARGETS[patients],
        duration,
      ),
      boundRow("Share of the limit while nothing changes", per, result.share, 0.25, percent),
      boundRow("First load, requests per feed", per, result.perFeed, 1.2),
      boundRow("The application's calls that get 429 during the load", per, result.refused, 0),
    );
  }
  rows[0].settings =
    "FinchNode and Bottari: `run` with default settings on virtual time, a store in memory, and 100 ms a request. " +
    "Events are recorded by another mirror object, so the writer must poll for them. Times are the longest seen. " +
    "A lost change or revocation is made just after the request that would have found it, and removals are timed during the load, after it, and during a burst of up to 400 events. " +
    "The application makes 20 calls a minute with a client of its own. Requests per feed include snapshots and the checks made meanwhile.";
  return rows;
}
