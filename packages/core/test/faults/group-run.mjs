// Three replicas of a group with `send` mirror tenants whose data keeps changing, while faults strike them, their
// database and their target. Each target must equal its source as soon as its status says that it does.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { seededRandom } from "@hooks/core/testing";
import { startReplica } from "../support/processes.mjs";
import { postgres } from "./databases.mjs";
import { startTarget } from "./group-target.mjs";
import { startTenants } from "./group-tenants.mjs";

const REPLICAS = 3;
const CHANGES_BETWEEN_FAULTS = 40;
const LOST_EVENT_RATE = 0.1;

/** `rounds` is how often each kind of fault strikes. The result's `wrong` names the rows that differ. */
export async function groupRun({ tenantCount, rounds, seed = 1, limitMs }) {
  const random = seededRandom(seed);
  const pick = (items) => items[Math.floor(random() * items.length)];
  const giveUpAt = Date.now() + limitMs;
  const [database, target] = await Promise.all([postgres(), startTarget(random)]);
  const tenants = await startTenants(tenantCount, random);
  const members = Object.entries(tenants).flatMap(([scope, { ids }]) => ids.map((id) => ({ scope, id })));
  const replicas = [];
  const tally = { changes: 0, events: 0, faults: {}, wrong: [] };

  async function until(condition) {
    while (!(await condition())) {
      if (Date.now() > giveUpAt) throw new Error(`The run did not end in time: ${JSON.stringify(tally)}`);
      await sleep(100);
    }
  }

  async function start() {
    const { config, network } = await database.connect();
    const configs = Object.fromEntries(Object.entries(tenants).map(([scope, each]) => [scope, each.config]));
    const program = new URL("./group-replica.mjs", import.meta.url);
    const replica = await startReplica(
      { database: config, tenants: configs, targetUrl: target.url },
      program,
    );
    return Object.assign(replica, { network });
  }

  /** Calls a method of the group, on one replica after another until it succeeds. */
  async function call(method, ...values) {
    let result;
    const request = { method: "POST", body: JSON.stringify({ method, values }) };
    await until(async () => {
      const answer = fetch(pick(replicas).url, request).then((response) => response.json());
      result = await answer.catch(() => undefined);
      return result !== undefined;
    });
    return result;
  }

  async function deliverEvents() {
    const notifying = Object.entries(tenants).flatMap(([scope, tenant]) => {
      const events = tenant.simulator.deliveries.slice(tenant.delivered ?? 0).map(({ event }) => event);
      tenant.delivered = tenant.simulator.deliveries.length;
      // Nothing but its event tells of a deletion request.
      const kept = events.filter(({ type }) => type === "deletion.requested" || random() >= LOST_EVENT_RATE);
      return kept.map((event) => call("notify", event, { scope }));
    });
    tally.events += (await Promise.all(notifying)).length;
  }

  async function changeData() {
    pick(Object.values(tenants)).change();
    tally.changes++;
    await Promise.all([deliverEvents(), sleep(20)]);
  }

  function undo({ member, changes }) {
    tenants[member.scope].undo(pick(changes));
  }

  function compare(member, expected) {
    const held = target.rowsOf(member);
    for (const key of new Set([...held.keys(), ...expected.keys()])) {
      if (!isDeepStrictEqual(held.get(key), expected.get(key)))
        tally.wrong.push(`${member.scope} ${member.id} ${key}: ${held.has(key) ? "differs" : "is missing"}`);
    }
  }

  async function restart(replica) {
    await replica.kill();
    await replica.network.close();
    replicas[replicas.indexOf(replica)] = await start();
  }

  const faults = {
    kill: () => restart(pick(replicas)),
    // The worst moment: the target has the batch, the store has not heard, and the source changes back.
    async killAfterSend() {
      let sender;
      target.beforeReply = (batch) => {
        sender = replicas.find(({ pid }) => pid === batch.pid) ?? pick(replicas);
        undo(batch);
        return sender.kill();
      };
      await until(() => sender ?? changeData());
      await restart(sender);
    },
    cut: () => pick(replicas).network.cut(),
    loseCommitReply: () => void pick(replicas).network.loseReplyTo("COMMIT", "cut"),
    crash: database.crash,
    async offboard() {
      const member = pick(members.filter(({ scope }) => tenants[scope].config.provider === "bottari"));
      await call("remove", { ...member, deleteRows: true });
      compare(member, new Map());
      await call("add", member);
    },
  };

  try {
    target.onReplyLost = undo;
    replicas.push(...(await Promise.all(Array.from({ length: REPLICAS }, start))));
    for (const member of members) await call("add", member);
    const round = ["killAfterSend", "cut", "kill", "offboard", "killAfterSend", "loseCommitReply", "crash"];
    for (const name of Array(rounds).fill(round).flat()) {
      for (let count = 0; count < CHANGES_BETWEEN_FAULTS; count++) await changeData();
      await faults[name]();
      tally.faults[name] = (tally.faults[name] ?? 0) + 1;
    }

    target.failureRate = 0;
    await deliverEvents();
    const calmAt = Date.now();
    await Promise.all(
      members.map(async (member) => {
        await until(async () => Date.parse((await call("statusOf", member)).lastComparedAt) > calmAt);
        compare(member, tenants[member.scope].rowsOf(member.id));
      }),
    );
    const rows = members.reduce((sum, member) => sum + target.rowsOf(member).size, 0);
    return { ...tally, ...target.tally, members: members.length, rows, settledInMs: Date.now() - calmAt };
  } finally {
    await Promise.all(replicas.map((replica) => replica.kill().then(replica.network.close)));
    await Promise.all(Object.values(tenants).map(({ simulator }) => simulator.close()));
    target.close();
    await database.close();
  }
}
