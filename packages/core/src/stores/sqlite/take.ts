import { RECHECK_WAITING_MS, type TakenEvent, type TakeRequest } from "../../store/contract";
import { OPEN, type TakenRow, toEvent } from "../sql-events";
import type { SqliteDriver } from "./driver";

type Db = SqliteDriver<unknown>;

interface Candidate extends TakenRow {
  id: number;
  status: string;
  order_key: string | null;
}

const COLUMNS =
  "rowid AS id, key, status, order_key, attempts, lapses, received_at AS received_ms, trace, body";
const DUE = `queue = ? AND ${OPEN} AND due_at <= ?`;
const BY_AGE = `FROM hooks_claims INDEXED BY hooks_claims_open WHERE ${DUE}`;
const BY_TENANT = `FROM hooks_claims INDEXED BY hooks_claims_tenant WHERE ${DUE} AND tenant IS NOT NULL`;
const IN_LINE = "hooks_claims INDEXED BY hooks_claims_line";

export function firstDue(db: Db, queue: string, now: number): { tenant: string | null } | undefined {
  return db.all(`SELECT tenant ${BY_AGE} ORDER BY due_at LIMIT 1`, queue, now)[0] as {
    tenant: string | null;
  };
}

/** The tenants that have something due, from the one after `lastTenant` and round to it. None if all fits. */
export function nextTenants(
  db: Db,
  { queue, limit }: TakeRequest,
  lastTenant: string,
  now: number,
): string[] {
  if (db.all(`SELECT 1 ${BY_AGE} ORDER BY due_at LIMIT 1 OFFSET ?`, queue, now, limit).length === 0)
    return [];
  const after = (tenant: string): string | undefined => {
    const sql = `SELECT tenant ${BY_TENANT} AND tenant > ? ORDER BY tenant LIMIT 1`;
    return (db.all(sql, queue, now, tenant) as { tenant: string }[])[0]?.tenant;
  };
  const tenants: string[] = [];
  while (tenants.length < limit) {
    const tenant = after(tenants.at(-1) ?? lastTenant) ?? after("");
    if (tenant === undefined || tenant === tenants[0]) break;
    tenants.push(tenant);
  }
  return tenants;
}

/** The oldest events of one order key, unless one is running. Those whose lease has lapsed go back in line first. */
function frontOfLine(db: Db, orderKey: string, most: number, now: number): Candidate[] {
  const running = db.all(
    `SELECT due_at FROM ${IN_LINE} WHERE order_key = ? AND status = 'running'`,
    orderKey,
  );
  const lapsed = (running as { due_at: number }[]).filter(({ due_at }) => due_at <= now);
  if (lapsed.length > 0) {
    db.run(
      `UPDATE ${IN_LINE} SET status = 'waiting', token = NULL, lapses = lapses + 1, due_at = ?
       WHERE order_key = ? AND status = 'running' AND due_at <= ?`,
      now + RECHECK_WAITING_MS,
      orderKey,
      now,
    );
  }
  if (running.length > lapsed.length) return [];
  return db.all(
    `SELECT ${COLUMNS} FROM ${IN_LINE} WHERE order_key = ? AND status = 'waiting'
     UNION ALL SELECT ${COLUMNS} FROM ${IN_LINE} WHERE order_key = ? AND status = 'pending' AND due_at <= ?
     ORDER BY received_ms, id LIMIT ?`,
    orderKey,
    orderKey,
    now,
    most,
  ) as Candidate[];
}

/** Moves a running line out of the way, so that a long one is walked once and not at every take. */
function park(db: Db, orderKey: string, candidates: readonly Candidate[], now: number): void {
  const wait = "SET status = 'waiting', due_at = ? WHERE due_at <= ? AND";
  const recheckAt = now + RECHECK_WAITING_MS;
  db.run(`UPDATE ${IN_LINE} ${wait} order_key = ? AND status = 'pending'`, recheckAt, now, orderKey);
  for (const { id, status } of candidates) {
    if (status === "waiting") db.run(`UPDATE hooks_claims ${wait} rowid = ?`, recheckAt, now, id);
  }
}

function lease(db: Db, row: Candidate, { token, leaseMs }: TakeRequest, now: number): TakenEvent {
  const event = toEvent(row);
  event.attempts++;
  if (row.status === "running") event.lapses++;
  db.run(
    "UPDATE hooks_claims SET status = 'running', token = ?, due_at = ?, attempts = ?, lapses = ? WHERE rowid = ?",
    token,
    now + leaseMs,
    event.attempts,
    event.lapses,
    row.id,
  );
  return event;
}

function leaseAmong(
  db: Db,
  candidates: Candidate[],
  room: number,
  request: TakeRequest,
  now: number,
): TakenEvent[] {
  const taken: TakenEvent[] = [];
  const lines = new Map<string, Candidate[]>();
  for (const candidate of candidates) {
    const { order_key: orderKey } = candidate;
    if (orderKey === null) taken.push(lease(db, candidate, request, now));
    else if (lines.has(orderKey)) lines.get(orderKey)?.push(candidate);
    else lines.set(orderKey, [candidate]);
  }
  const share = Math.min(request.perKey ?? 1, Math.floor((room - taken.length) / lines.size));
  for (const [orderKey, due] of lines) {
    const front = frontOfLine(db, orderKey, share, now);
    for (const row of front) taken.push(lease(db, row, request, now));
    if (due.length > front.length) park(db, orderKey, due, now);
  }
  return taken;
}

/** Gives each of `tenants` an equal share, and what is left to the events that have been due longest. */
export function take(db: Db, request: TakeRequest, tenants: readonly string[], now: number): TakenEvent[] {
  const { queue, limit } = request;
  const ofTenant = `SELECT ${COLUMNS} ${BY_TENANT} AND tenant = ? ORDER BY due_at LIMIT ?`;
  const shares = tenants.flatMap((tenant) =>
    db.all(ofTenant, queue, now, tenant, Math.floor(limit / tenants.length)),
  );
  const taken = leaseAmong(db, shares as Candidate[], limit, request, now);
  for (let room = limit - taken.length; room > 0; room = limit - taken.length) {
    const candidates = db.all(`SELECT ${COLUMNS} ${BY_AGE} ORDER BY due_at LIMIT ?`, queue, now, room);
    taken.push(...leaseAmong(db, candidates as Candidate[], room, request, now));
    if (candidates.length < room) break;
  }
  return taken;
}
