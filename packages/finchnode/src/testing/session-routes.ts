import * as z from "zod";
import { found, type Query, Refusal } from "./query";
import { type Session, sessionStatus } from "./state";
import { wireSession } from "./wire";

const sessionRequest = z.strictObject({
  externalId: z.string().max(200).optional(),
  categories: z
    .array(z.string())
    .min(1)
    .refine((names) => new Set(names).size === names.length)
    .optional(),
  syncMode: z.enum(["one-time", "continuous"]).optional(),
  durationDays: z.int().min(1).max(730).optional(),
  returnUrl: z.url().max(2048).optional(),
});

export function sessionBody({ world, environment, now }: Query, session: Session): object {
  return wireSession(session, world.bySubject.get(session.consent?.subject ?? ""), environment, now);
}

async function create(query: Query, request: Request, headers: Record<string, string>): Promise<Response> {
  const { world } = query;
  const key = request.headers.get("idempotency-key");
  const body = request.body ? await request.json().catch(() => undefined) : {};
  const asked = sessionRequest.safeParse(body).data;
  if (!asked || key === "" || (key && key.length > 200)) throw new Refusal(400, "invalid_request");
  if (asked.categories?.some((category) => !world.categories.has(category))) {
    throw new Refusal(403, "category_not_allowed");
  }

  const earlier = key === null ? undefined : world.idempotencyKeys.get(key);
  const text = JSON.stringify(asked);
  if (earlier && earlier.request !== text) throw new Refusal(409, "idempotency_conflict");
  const session = earlier?.session ?? world.openSession(asked);
  if (key !== null) world.idempotencyKeys.set(key, { request: text, session });
  return Response.json(
    { ...sessionBody(query, session), url: `https://connect.finchnode.example/${session.id}` },
    { status: 201, headers: earlier ? { ...headers, "idempotent-replayed": "true" } : headers },
  );
}

function cancel(query: Query, session: Session): object {
  const status = sessionStatus(session, query.now);
  if (status === "completed") throw new Refusal(409, "session_completed");
  if (status === "expired") throw new Refusal(410, "session_expired");
  session.canceled = true;
  return sessionBody(query, session);
}

/** The answer to a POST to a path below the API's base. Of its error codes, only `idempotency_conflict` is documented. */
export async function answerPost(
  query: Query,
  path: string,
  request: Request,
  headers: Record<string, string>,
): Promise<Response> {
  if (path === "/connect/sessions") return create(query, request, headers);
  const sessionId = /^\/connect\/sessions\/(cs_\w+)\/cancel$/.exec(path)?.[1] ?? "";
  return Response.json(cancel(query, found(query.world.sessions.get(sessionId))), { headers });
}
