import type { FinchnodeClient } from "@hooks/finchnode";
import type { Database } from "better-sqlite3";

const ENDED = new Set(["abandoned", "canceled", "expired", "failed"]);

// CREATE TABLE links (session_id TEXT PRIMARY KEY, user_id TEXT NOT NULL, subject TEXT);
/** Add a row when you create a Connect session. Call this on `consent.granted`, and on a timer. */
export async function linkSubjects(db: Database, finchnode: FinchnodeClient): Promise<void> {
  const open = db.prepare<[], string>("SELECT session_id FROM links WHERE subject IS NULL").pluck().all();
  const failures: unknown[] = [];
  for (const id of open) {
    try {
      const { subject, status } = await finchnode.session(id);
      if (subject) db.prepare("UPDATE links SET subject = ? WHERE session_id = ?").run(subject, id);
      else if (ENDED.has(status)) db.prepare("DELETE FROM links WHERE session_id = ?").run(id);
    } catch (error) {
      failures.push(error);
    }
  }
  if (failures.length > 0) throw new AggregateError(failures, "Some sessions could not be read.");
}
