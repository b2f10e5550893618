// The load generator. It shares the cores with what it measures, so it only writes signed bytes to sockets.
import { once } from "node:events";
import { connect } from "node:net";
import { answerWith } from "./child.mjs";
import { eventBody, signedHeaders } from "./events.mjs";

const FRESH_FOR_MS = 120_000;
const pools = new Map();

function requestsFor({ scheme, bytes, count }) {
  const name = `${scheme} ${bytes}`;
  if (!(pools.get(name)?.staleAt > Date.now()))
    pools.set(name, { staleAt: Date.now() + FRESH_FOR_MS, requests: [] });
  const { requests } = pools.get(name);
  while (requests.length < count) {
    const body = eventBody(requests.length, { bytes });
    const headers = { host: "127.0.0.1", "content-length": body.length, ...signedHeaders(body, scheme) };
    const lines = Object.entries(headers).map(([header, value]) => `${header}: ${value}\r\n`);
    requests.push(Buffer.from(`POST / HTTP/1.1\r\n${lines.join("")}\r\n${body}`));
  }
  return requests;
}

/** Every server here states a length. */
function isWhole(answer) {
  const bodyAt = answer.indexOf("\r\n\r\n") + 4;
  return bodyAt > 3 && answer.length >= bodyAt + Number(/content-length: (\d+)/i.exec(answer)[1]);
}

/** Each connection sends, waits for the answer and pauses, until `count` are sent or `ms` have passed. */
answerWith(async ({ port, connections, count, ms, pauseMs, scheme = "finchnode", bytes = 200 }) => {
  const requests = requestsFor({ scheme, bytes, count });
  const latencies = new Float64Array(count);
  const buffer = Buffer.alloc(65_536);
  const statuses = {};
  let sent = 0;
  let answered = 0;
  let startedAt;

  async function open() {
    const { promise, resolve } = Promise.withResolvers();
    let sentAt;
    let answer = "";
    function send() {
      sentAt = performance.now();
      if (sent < count && sentAt - startedAt < ms) socket.write(requests[sent++]);
      else resolve(socket.destroy());
      return promise;
    }
    function callback(length) {
      answer += buffer.latin1Slice(0, length);
      if (!isWhole(answer)) return;
      const status = answer.slice(9, 12);
      statuses[status] = (statuses[status] ?? 0) + 1;
      latencies[answered++] = performance.now() - sentAt;
      answer = "";
      if (pauseMs) setTimeout(send, pauseMs);
      else send();
    }
    const socket = connect({ host: "127.0.0.1", port, noDelay: true, onread: { buffer, callback } });
    socket.on("end", () => socket.destroy(new Error("The server closed a connection.")));
    await once(socket, "connect");
    return send;
  }

  const senders = [];
  while (senders.length < connections) senders.push(await open());
  startedAt = performance.now();
  await Promise.all(senders.map((send) => send()));
  const cost = ((performance.now() - startedAt) * 1000) / answered;
  return {
    answered,
    statuses,
    cost,
    p99: latencies.subarray(0, answered).sort()[Math.floor(answered * 0.99)] * 1000,
  };
});
