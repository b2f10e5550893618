// An outside target that fails at random: before a batch, halfway through it, or after taking all of it.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

function write(rows, change) {
  const { type, subject, category, id } = change;
  const key = [subject, category, id].filter(Boolean).join("/");
  if (type === "upsert") rows.set(key, change.row ?? change.record);
  else if (type === "delete") rows.delete(key);
  else for (const each of rows.keys()) if (each.startsWith(`${key}/`)) rows.delete(each);
}

export async function startTarget(random) {
  const copies = new Map();
  const target = {
    failureRate: 0.2,
    tally: { batches: 0, refused: 0, takenInPart: 0, repliesLost: 0 },
    /** Hears of each batch that was taken whole and is not answered. */
    onReplyLost: () => {},
    /** If set, it is awaited once, between taking a batch and answering. */
    beforeReply: undefined,
    rowsOf({ scope, id }) {
      if (!copies.has(`${scope} ${id}`)) copies.set(`${scope} ${id}`, new Map());
      return copies.get(`${scope} ${id}`);
    },
  };

  async function take(request, response) {
    const batch = await json(request);
    const { changes } = batch;
    const failures = { refused: 0, takenInPart: changes.length >> 1, repliesLost: changes.length };
    const failure = random() < target.failureRate && Object.keys(failures)[Math.floor(random() * 3)];
    for (const change of changes.slice(0, failures[failure])) write(target.rowsOf(batch.member), change);
    target.tally.batches++;
    if (failure) target.tally[failure]++;
    const { beforeReply } = target;
    target.beforeReply = undefined;
    await beforeReply?.(batch);
    if (failure !== "repliesLost") return response.writeHead(failure ? 500 : 200).end();
    target.onReplyLost(batch);
    response.destroy();
  }

  const server = createServer((request, response) => take(request, response).catch(() => response.destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(target, {
    url: `http://127.0.0.1:${server.address().port}/`,
    close: () => server.close().closeAllConnections(),
  });
}
