import { doubling, sleep, withJitter } from "../../time/clock";
import { nextTurn } from "../../time/event-loop";
import { Sleeper } from "../../time/sleeper";
import type { SharedSettings } from "../settings";
import { CALLS, type Call, type Directory, nameOf } from "./directory";
import type { Members } from "./members";

export interface DispatchOptions {
  concurrency: number;
  pollMs: number;
  signal: AbortSignal | undefined;
  /** End when nothing is due, and reject if the store fails. */
  once: boolean;
  onError(error: unknown): void;
}

/** A tenant's sources share one rate limit, so more of them at once would gain little. */
const TURNS_PER_TENANT = 2;
/** A turn ends after this long if another member is waiting, and otherwise after the longest. */
const SHORTEST_TURN_MS = 1000;
const LONGEST_TURN_MS = 60_000;
/** While there is a backlog, its tenants are joined by those newly due this often. */
const RELIST_BACKLOG_MS = 5000;

/** The members that wait for one kind of turn. Tenants are served in rotation. */
class Line {
  readonly running = new Set<Call>();
  readonly #byTenant = new Map<string, Call[]>();

  get isEmpty(): boolean {
    return this.#byTenant.size === 0;
  }

  /** Tenants that were waiting keep their places. The others join from a random point, so that replicas spread out. */
  replace(calls: Call[]): void {
    const fresh = new Map<string, Call[]>();
    for (const call of calls) {
      if (!fresh.has(call.member.scope)) fresh.set(call.member.scope, []);
      fresh.get(call.member.scope)?.push(call);
    }
    for (const scope of this.#byTenant.keys()) if (!fresh.has(scope)) this.#byTenant.delete(scope);
    const tenants = [...fresh];
    tenants.push(...tenants.splice(0, Math.floor(Math.random() * Math.min(tenants.length, 1000))));
    for (const [scope, own] of tenants) this.#byTenant.set(scope, own.reverse());
  }

  take(): Call | undefined {
    for (const [scope, own] of this.#byTenant) {
      if ([...this.running].filter(({ member }) => member.scope === scope).length >= TURNS_PER_TENANT)
        continue;
      const call = own.pop();
      this.#byTenant.delete(scope);
      if (own.length > 0) this.#byTenant.set(scope, own);
      return call;
    }
    return undefined;
  }
}

/** Gives turns to the members of a group that need one. Each kind of call has places of its own. */
export class Dispatcher {
  applied = 0;
  readonly #shared: SharedSettings;
  readonly #directory: Directory;
  readonly #members: Pick<Members<never>, "serve">;
  readonly #options: DispatchOptions;
  readonly #lines = { deletion: new Line(), event: new Line(), leftover: new Line(), due: new Line() };
  /** Each turn has a signal of its own, because Node warns of many listeners on one. */
  readonly #running = new Map<string, AbortController>();
  /** Members that another replica was serving, and when to try them again. */
  readonly #busy = new Map<string, number>();
  readonly #sleeper = new Sleeper();
  #listWokenAt = 0;
  #listDueAt = 0;
  #nextDueAt = Infinity;
  #failure: { error: unknown } | undefined;

  constructor(
    shared: SharedSettings,
    directory: Directory,
    members: Pick<Members<never>, "serve">,
    options: DispatchOptions,
  ) {
    this.#shared = shared;
    this.#directory = directory;
    this.#members = members;
    this.#options = options;
  }

  /** Makes it read an index now, because this process has written to it. */
  poke(index: "woken" | "due"): void {
    if (index === "woken") this.#listWokenAt = 0;
    else this.#nextDueAt = 0;
    this.#sleeper.wake();
  }

  readonly #stop = (): void => {
    for (const turn of this.#running.values()) turn.abort();
    this.#sleeper.wake();
  };

  /** Gives whether it came to a point where nothing was due. */
  async run(): Promise<boolean> {
    const { signal, once, pollMs, onError } = this.#options;
    signal?.addEventListener("abort", this.#stop);
    try {
      for (let failures = 0; !signal?.aborted; ) {
        try {
          if (this.#failure) throw this.#failure.error;
          const listedAll = await this.#list();
          if (signal?.aborted) break;
          this.#start();
          if (once && this.#running.size === 0) {
            if (listedAll) return true;
            [this.#listWokenAt, this.#listDueAt] = [0, 0];
          } else {
            await this.#sleeper.sleep(Math.max(0, Math.min(pollMs, this.#listWokenAt - Date.now())));
          }
          if (!this.#failure) failures = 0;
        } catch (error) {
          if (once) throw error;
          onError(error);
          await sleep(withJitter(doubling(++failures, 250, 10_000)), signal);
          this.#failure = undefined;
        }
      }
      return false;
    } finally {
      while (this.#running.size > 0) await this.#sleeper.sleep(pollMs);
      signal?.removeEventListener("abort", this.#stop);
    }
  }

  /** Reads the indexes that are due to be read. Gives whether that was all of them, with no turn running. */
  async #list(): Promise<boolean> {
    const { pollMs } = this.#options;
    const now = Date.now();
    const wasIdle = this.#running.size === 0;
    for (const [name, until] of this.#busy) if (until <= now) this.#busy.delete(name);
    const isFree = ({ member }: Call): boolean =>
      !this.#running.has(nameOf(member)) && !this.#busy.has(nameOf(member));
    const lineUp = (kinds: Call["kind"][], calls: Call[]): void => {
      for (const kind of kinds)
        this.#lines[kind].replace(calls.filter((call) => call.kind === kind && isFree(call)));
    };
    const listWoken = now >= this.#listWokenAt;
    if (listWoken) {
      this.#listWokenAt = now + pollMs;
      lineUp(["deletion", "event"], await this.#directory.woken());
    }
    const { due } = this.#lines;
    const hasFallenDue = due.isEmpty && this.#shared.now() >= this.#nextDueAt;
    const listDue =
      hasFallenDue || now >= this.#listDueAt + (due.isEmpty || this.#listDueAt === 0 ? 0 : RELIST_BACKLOG_MS);
    if (listDue) {
      this.#listDueAt = now + pollMs;
      this.#nextDueAt = Infinity;
      const { calls, nextAt } = await this.#directory.due(this.#shared.now());
      // A member may have fallen due during the read.
      this.#nextDueAt = Math.min(this.#nextDueAt, nextAt);
      lineUp(["leftover", "due"], calls);
    }
    return wasIdle && listWoken && listDue;
  }

  #start(): void {
    for (const kind of CALLS) {
      const line = this.#lines[kind];
      while (line.running.size < this.#options.concurrency) {
        const call = line.take();
        if (call === undefined) break;
        if (!this.#running.has(nameOf(call.member))) void this.#serve(call, line);
      }
    }
  }

  async #serve(call: Call, line: Line): Promise<void> {
    const { pollMs, once } = this.#options;
    const stopping = new AbortController();
    const { signal } = stopping;
    const { store, now } = this.#shared;
    const name = nameOf(call.member);
    const startedAt = Date.now();
    const wasWoken = call.kind === "deletion" || call.kind === "event";
    let gaveWay = false;
    const shouldGiveWay = (): boolean => {
      gaveWay ||= Date.now() - startedAt >= (line.isEmpty ? LONGEST_TURN_MS : SHORTEST_TURN_MS);
      return gaveWay;
    };
    line.running.add(call);
    this.#running.set(name, stopping);
    try {
      // Another replica may have served it since the index was read.
      const [value] = await store.readState([call.entry.key]);
      if (!value) return;
      const turnAt = now();
      const result = await this.#members.serve(call.member, { signal, pollMs, eager: once, shouldGiveWay });
      if (result === "busy") return void this.#busy.set(name, Date.now() + pollMs);
      this.applied += result.applied;
      if (wasWoken) await this.#directory.answerWake({ key: call.entry.key, value }, turnAt);
      if (gaveWay) this.#nextDueAt = 0;
      // An event may have come too late for this turn.
      if (wasWoken && line.isEmpty) this.#listWokenAt = 0;
      await nextTurn();
    } catch (error) {
      this.#failure ??= { error };
    } finally {
      line.running.delete(call);
      this.#running.delete(name);
      this.#sleeper.wake();
    }
  }
}
