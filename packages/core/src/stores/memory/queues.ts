import type { TakeRequest } from "../../store/contract";
import { DueHeap } from "../../time/due-heap";
import { type HeldBody, next, type Row, type Timeline } from "./rows";

/** The unfinished events of one order key. */
interface Line {
  running: Set<Row>;
  waiting: Timeline;
}

/** Says which events are next: tenants take turns, and an order key runs under one holder at a time. */
export class Queues {
  /** By queue and then by tenant. The order of a queue's tenants is that of their turns. */
  readonly #timelines = new Map<string, Map<string, Timeline>>();
  readonly #lines = new Map<string, Line>();

  schedule(row: Row, { queue, tenant, arrival }: HeldBody): void {
    const tenants = this.#timelines.get(queue) ?? new Map<string, Timeline>();
    const timeline = tenants.get(tenant) ?? new DueHeap();
    this.#timelines.set(queue, tenants.set(tenant, timeline));
    timeline.push(row.dueAt, [row, row.revision], arrival);
  }

  isBlocked(row: Row): boolean {
    const running = this.#lines.get(row.event?.orderKey ?? "")?.running;
    return running !== undefined && running.size > 0 && !running.has(row);
  }

  /** Lets the next event with the row's key run, if no other is running. */
  leaveLine(row: Row): void {
    const orderKey = row.event?.orderKey ?? "";
    const line = this.#lines.get(orderKey);
    line?.running.delete(row);
    if (line === undefined || line.running.size > 0) return;
    const first = next(line.waiting, Infinity);
    if (first?.event) this.schedule(first, first.event);
    else this.#lines.delete(orderKey);
  }

  /** Gives the rows to lease, each of which the caller must move. A locked one does not count towards the limit. */
  *due({ queue, limit, perKey = 1 }: TakeRequest, now: number): Generator<Row> {
    const started = new Set<Line>();
    let room = limit;
    for (const row of this.#inTurns(queue, now)) {
      const orderKey = row.event?.orderKey ?? null;
      const first = orderKey === null || row.locked ? row : this.#joinLine(row, orderKey, started, perKey);
      if (first) yield first;
      if (first && !first.locked && --room === 0) return;
    }
    for (const { running, waiting } of started) {
      for (; room > 0 && running.size < perKey; room--) {
        const follower = next(waiting, Infinity);
        if (follower === undefined) break;
        running.add(follower);
        yield follower;
      }
    }
  }

  /** Puts a due row in its line, and gives the line's oldest if that may start. */
  #joinLine(row: Row, orderKey: string, started: Set<Line>, perKey: number): Row | undefined {
    const event = row.event as HeldBody;
    const line = this.#lines.get(orderKey) ?? { running: new Set(), waiting: new DueHeap() };
    this.#lines.set(orderKey, line);
    if (line.running.delete(row)) {
      Object.assign(row, { status: "pending", token: undefined });
      event.lapses++;
    }
    line.waiting.push(event.receivedAtMs, [row, row.revision], event.arrival);
    if (line.running.size >= (started.has(line) ? perKey : 1)) return undefined;
    const first = next(line.waiting, Infinity) as Row;
    started.add(line);
    line.running.add(first);
    return first;
  }

  *#inTurns(queue: string, now: number): Generator<Row> {
    const tenants = this.#timelines.get(queue) ?? new Map<string, Timeline>();
    // A map's loop also visits what is put back at its end.
    for (const [tenant, timeline] of tenants) {
      const row = next(timeline, now);
      if (row === undefined && timeline.nextAt !== undefined) continue;
      tenants.delete(tenant);
      if (row === undefined) continue;
      tenants.set(tenant, timeline);
      yield row;
    }
  }
}
