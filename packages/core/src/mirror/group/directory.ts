import { decodeValue, encodeValue, statePages } from "../../catch-up/state";
import type { StateEntry, StateWrite } from "../../store/contract";
import { decodeKey, encodeKey } from "../../store/keys";
import type { WrappedStore } from "../../store/wrapper";
import { type Layout, layoutOf } from "../layout";
import type { Failure } from "../queue";
import { toDate } from "../status";
import type { MirrorGroupStatus, MirrorMember } from "./types";

export interface Leaving {
  deleteRows: boolean;
  /** Its state is being erased, so it takes no more deletion requests. */
  isClosed?: boolean | undefined;
}

/** That a member is stored at all makes it one. */
export interface Membership {
  leaving?: Leaving;
}

/** Where a member stands in the indexes. Only the holder of its lease changes this. */
export interface Standing {
  dueAt: number;
  completeAt: number;
  /** The time that its staleness counts from. It is later than `completeAt` for a source that takes long to check. */
  behindSince: number;
  /** Which of the provider's data the copy's rows are from. */
  feed?: string | undefined;
  failure?: Failure | undefined;
  /** When its oldest unapplied deletion request or revocation arrived. */
  deletionAt?: number | undefined;
  /** It has a deletion or an event's read left over. */
  isPressing?: boolean | undefined;
}

/** Why a member needs a turn, most urgent first. The first two are wake-ups, and the others due times. */
export const CALLS = ["deletion", "event", "leftover", "due"] as const;

export interface Call {
  kind: (typeof CALLS)[number];
  member: MirrorMember;
  /** The index entry that it was found by. */
  entry: StateEntry;
}

/** A wake-up. The nonce keeps one that arrives during a turn from being cleared with the one before. */
type Wake = { at: number; nonce: string };

const NEW_MEMBER: Standing = { dueAt: 0, completeAt: 0, behindSince: 0 };
const PRESENT = encodeValue(true);
const LEFTOVER = encodeValue("leftover");
/** An idle group reads only this many due times. */
const FIRST_PAGE_SIZE = 10;
const PAGE_SIZE = 1000;

export const nameOf = ({ scope, id }: MirrorMember): string => encodeKey([scope, id]);

/** So that keys sort by time. */
const sortable = (time: number): string => String(Math.max(0, Math.ceil(time))).padStart(17, "0");

function memberIn(key: string): MirrorMember {
  const [scope = "", id = ""] = decodeKey(key).slice(-2);
  return { scope, id };
}

const kindIn = (key: string): Call["kind"] => decodeKey(key).at(-3) as Call["kind"];
const timeIn = (key: string): number => Number(decodeKey(key).at(-3));

/** A group's stored members, and its indexes of who is woken, due, stale, failing and deleting. */
export class Directory {
  readonly #store: WrappedStore;
  readonly #root: string;

  constructor(store: WrappedStore, name: string) {
    this.#store = store;
    this.#root = encodeKey(["mirrors", name]);
  }

  #key(...parts: string[]): string {
    return this.#root + encodeKey(parts);
  }

  layoutOf({ scope, id }: MirrorMember): Layout {
    return { ...layoutOf(this.#key("copies", scope, id)), budget: this.#key("budgets", scope) };
  }

  membershipKey({ scope, id }: MirrorMember): string {
    return this.#key("members", scope, id);
  }

  async members(
    scope: string,
  ): Promise<{ member: MirrorMember; membership: Membership; entry: StateEntry }[]> {
    const members = [];
    for await (const page of statePages(this.#store, this.#key("members", scope))) {
      for (const entry of page)
        members.push({
          member: memberIn(entry.key),
          membership: decodeValue<Membership>(entry.value),
          entry,
        });
    }
    return members;
  }

  async hasMembers(scope: string): Promise<boolean> {
    return (await this.#store.listState(this.#key("members", scope), "", 1)).length > 0;
  }

  async read(member: MirrorMember): Promise<{ membership: Membership | undefined; standing: Standing }> {
    const keys = [this.membershipKey(member), this.#key("standings", member.scope, member.id)];
    const [membership, standing] = await this.#store.readState(keys);
    return {
      membership: membership ? decodeValue(membership) : undefined,
      standing: standing ? decodeValue(standing) : NEW_MEMBER,
    };
  }

  /** Gives `false` if it is a member already. */
  add(member: MirrorMember): Promise<boolean> {
    return this.#store.writeState([
      { key: this.membershipKey(member), value: encodeValue({}), expect: null },
      ...this.moveWrites(member, undefined, NEW_MEMBER),
    ]);
  }

  #wakeKey({ scope, id }: MirrorMember, kind: "deletion" | "event"): string {
    return this.#key("woken", kind, scope, id);
  }

  /** A wake-up for a deletion keeps the time of one that is still unanswered. */
  async wakeWrite(member: MirrorMember, kind: "deletion" | "event", now: number): Promise<StateWrite> {
    const since = kind === "deletion" ? await this.wokenForDeletionAt(member) : undefined;
    const wake: Wake = { at: since ?? now, nonce: crypto.randomUUID() };
    return { key: this.#wakeKey(member, kind), value: encodeValue(wake) };
  }

  /** Clears a wake-up after its turn. One that has replaced it stays, but stands only for what came since `turnAt`. */
  async answerWake({ key, value }: StateEntry, turnAt: number): Promise<void> {
    if (await this.#store.writeState([{ key, value: null, expect: value }])) return;
    const [newer] = await this.#store.readState([key]);
    if (!newer) return;
    const wake = decodeValue<Wake>(newer);
    if (wake.at < turnAt)
      await this.#store.writeState([{ key, value: encodeValue({ ...wake, at: turnAt }), expect: newer }]);
  }

  /** When the member was last woken for a deletion, if no turn has answered that yet. */
  async wokenForDeletionAt(member: MirrorMember): Promise<number | undefined> {
    const [wake] = await this.#store.readState([this.#wakeKey(member, "deletion")]);
    return wake ? decodeValue<Wake>(wake).at : undefined;
  }

  /** The writes that move a member in the indexes, or with no `to` take it out of them. */
  moveWrites(
    { scope, id }: MirrorMember,
    from: Standing | undefined,
    to: Standing | undefined,
  ): StateWrite[] {
    const entriesOf = (standing: Standing | undefined): Map<string, string | null> => {
      if (standing === undefined) return new Map();
      const entries = new Map([
        [this.#key("standings", scope, id), encodeValue(standing)],
        [this.#key("due", sortable(standing.dueAt), scope, id), standing.isPressing ? LEFTOVER : PRESENT],
        [this.#key("behind", sortable(standing.behindSince), scope, id), encodeValue(standing.completeAt)],
      ]);
      const { failure, deletionAt } = standing;
      if (failure) entries.set(this.#key("failing", scope, id), encodeValue(failure));
      if (deletionAt !== undefined)
        entries.set(this.#key("deleting", sortable(deletionAt), scope, id), PRESENT);
      return entries;
    };
    const [before, after] = [entriesOf(from), entriesOf(to)];
    return [...new Set([...before.keys(), ...after.keys()])]
      .filter((key) => before.get(key) !== after.get(key))
      .map((key) => ({ key, value: after.get(key) ?? null }));
  }

  /** Closes a leaving member to events. Gives `false` if one has come since `lastEvent` was read. */
  close(member: MirrorMember, leaving: Leaving, lastEvent: string | null): Promise<boolean> {
    const membership: Membership = { leaving: { ...leaving, isClosed: true } };
    return this.#store.writeState([
      { key: this.membershipKey(member), value: encodeValue(membership) },
      { key: this.layoutOf(member).lastEvent, value: null, expect: lastEvent },
    ]);
  }

  /** The writes that end a membership. */
  leaveWrites(member: MirrorMember, standing: Standing): StateWrite[] {
    const keys = [
      this.membershipKey(member),
      this.#wakeKey(member, "deletion"),
      this.#wakeKey(member, "event"),
    ];
    return [...this.moveWrites(member, standing, undefined), ...keys.map((key) => ({ key, value: null }))];
  }

  async woken(): Promise<Call[]> {
    const calls: Call[] = [];
    for await (const page of statePages(this.#store, this.#key("woken"))) {
      for (const entry of page) calls.push({ kind: kindIn(entry.key), member: memberIn(entry.key), entry });
    }
    return calls;
  }

  /** All members that are due, longest due first, and when the next will be. */
  async due(now: number): Promise<{ calls: Call[]; nextAt: number }> {
    const calls: Call[] = [];
    for (let size = FIRST_PAGE_SIZE; ; size = PAGE_SIZE) {
      const page = await this.#store.listState(this.#key("due"), calls.at(-1)?.entry.key ?? "", size);
      for (const entry of page) {
        if (timeIn(entry.key) > now) return { calls, nextAt: timeIn(entry.key) };
        calls.push({
          kind: entry.value === LEFTOVER ? "leftover" : "due",
          member: memberIn(entry.key),
          entry,
        });
      }
      if (page.length < size) return { calls, nextAt: Infinity };
    }
  }

  #first(index: string[], count: number): Promise<StateEntry[]> {
    return this.#store.listState(this.#key(...index), "", count);
  }

  async nextDueAt(now: number): Promise<Date | undefined> {
    const [[woken], [firstDue], [due]] = await Promise.all([
      this.#first(["woken"], 1),
      this.#first(["due"], 1),
      // A new member is due at time 0, which says nothing of how long the others have waited.
      this.#store.listState(this.#key("due"), this.#key("due") + sortable(1), 1),
    ]);
    const isDueNow = woken !== undefined || (firstDue !== undefined && timeIn(firstDue.key) === 0);
    const dueAt = Math.min(isDueNow ? now : Infinity, due ? timeIn(due.key) : Infinity);
    return dueAt === Infinity ? undefined : new Date(dueAt);
  }

  async status(staleBefore: number, limit: number, now: number): Promise<MirrorGroupStatus> {
    const [stalest, failing, woken, [deleting], nextDueAt] = await Promise.all([
      this.#first(["behind"], limit),
      this.#first(["failing"], limit),
      this.#first(["woken", "deletion"], PAGE_SIZE),
      this.#first(["deleting"], 1),
      this.nextDueAt(now),
    ]);
    const deletionAt = Math.min(
      deleting ? timeIn(deleting.key) : Infinity,
      ...woken.map(({ value }) => decodeValue<Wake>(value).at),
    );
    return {
      stale: stalest
        .filter(({ key }) => timeIn(key) < staleBefore)
        .map(({ key, value }) => ({
          ...memberIn(key),
          lastCompleteAt: toDate(decodeValue<number>(value) || undefined),
        })),
      failing: failing.map(({ key, value }) => {
        const { code, message, since } = decodeValue<Failure>(value);
        return { ...memberIn(key), code, message, since: new Date(since) };
      }),
      oldestDeletionMs: deletionAt === Infinity ? undefined : Math.max(0, now - deletionAt),
      nextDueAt,
    };
  }
}
