// The provider of a fault run. It stops at the first 2xx, so an event that is lost after that stays lost.
import { request } from "undici";
import { signed } from "../support/acme.mjs";

export async function post(replica, event) {
  try {
    const answer = await request(replica.url, { ...signed(event), signal: AbortSignal.timeout(2000) });
    await answer.body.dump();
    return answer.statusCode === 200;
  } catch {
    return false;
  }
}

/** Most keys have four events close together and no more, so no later event can wake one that was missed. */
function keyOf(n) {
  if (n % 20 === 0) return `hot${n % 100}`;
  return n % 5 === 0 ? undefined : `k${Math.floor(n / 5)}`;
}

export function eventNumbered(n) {
  return { id: `e${n}`, key: keyOf(n), workMs: n % 50 === 1 ? 20 : n % 2, queryMs: n % 25 === 2 ? 5 : 0 };
}
