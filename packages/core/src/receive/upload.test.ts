import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, onTestFinished, test, vi } from "vitest";
import { acme, signed } from "../../test/support/acme.mjs";
import { deliver, errorLog, gate, until, webhooks } from "../../test/support/provider";
import { createReceiver, memoryStore } from "..";
import { toNodeHandler } from "../adapters/node";

const MIB = 1024 * 1024;
const LARGE = { id: "large", text: "é".repeat(300_000) };

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

function heldBytes() {
  collectGarbage();
  collectGarbage();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

function setUp(options = {}) {
  const log = errorLog();
  const handler = vi.fn();
  const receiver = createReceiver({
    webhooks: webhooks(),
    store: memoryStore(),
    handler,
    onError: log.onError,
    ...options,
  });
  return { receiver, handler, log };
}

// Each sends `count` chunks of `size` bytes, and then neither goes on nor ends.

function webUploads(receiver) {
  return async ({ count, size }) => {
    const [sent, cut] = [gate(), gate()];
    let left = count;
    const source = {
      start: (controller) => onTestFinished(() => controller.error()),
      pull: (controller) => (left-- > 0 ? controller.enqueue(new Uint8Array(size)) : sent.open()),
      cancel: cut.open,
    };
    const body = new ReadableStream(source, { highWaterMark: 0 });
    const request = new Request("http://localhost/", { method: "POST", body, duplex: "half" });
    const status = receiver.fetch(request).then((response) => response.status);
    await Promise.race([sent.opened, status]);
    return { status, cut: cut.opened };
  };
}

async function nodeUploads(receiver) {
  const server = createServer(toNodeHandler(receiver)).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return async ({ count, size }) => {
    const socket = connect(server.address().port, "127.0.0.1").on("error", () => {});
    const [accepted] = await once(server, "connection");
    const status = new Promise((resolve) =>
      socket.on("data", (head) => resolve(Number(`${head}`.split(" ")[1]))),
    );
    socket.write("POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n");
    socket.write(`${size.toString(16)}\r\n${"x".repeat(size)}\r\n`.repeat(count));
    // An idle connection would be closed by Node itself.
    const trickle = setInterval(() => socket.write("1\r\nx\r\n"), 500);
    socket.on("close", () => clearInterval(trickle));
    await until(() => expect(accepted.bytesRead).toBeGreaterThanOrEqual(socket.bytesWritten));
    return { status, cut: new Promise((resolve) => socket.on("close", resolve)) };
  };
}

const TRANSPORTS = [
  ["a Node stream", nodeUploads],
  ["a web Request", webUploads],
];

test.for(TRANSPORTS)("one-byte chunks take about as much memory as their bytes: %s", async ([, open]) => {
  const upload = await open(setUp().receiver);
  const before = heldBytes();
  await upload({ count: 200_000, size: 1 });
  expect(heldBytes() - before).toBeLessThan(5 * MIB);
});

test.for(TRANSPORTS)("slow uploads hold 64 MiB at most, and keep no delivery out: %s", async ([, open]) => {
  const { receiver, handler, log } = setUp();
  const upload = await open(receiver);
  const before = heldBytes();
  const uploads = [];
  for (let n = 0; n < 120; n++) uploads.push(await upload({ count: 10, size: 100_000 }));
  expect(heldBytes() - before).toBeLessThan(72 * MIB);
  expect(await uploads[0].status).toBe(503);
  expect(new Set(log.codes())).toEqual(new Set(["overloaded"]));
  expect(await deliver(receiver, LARGE)).toBe(200);
  expect(handler.mock.calls[0][0]).toMatchObject(LARGE);
});

test.for(TRANSPORTS)("reading stops with the answer, and frees the body: %s", async ([, open]) => {
  const work = [];
  const { receiver, log } = setUp({
    deadlineMs: 1000,
    maxBodyBytes: 20 * MIB,
    waitUntil: (each) => work.push(each),
  });
  const upload = await open(receiver);
  const before = heldBytes();
  const slow = await upload({ count: 15, size: MIB });
  expect(await slow.status).toBe(503);
  expect(heldBytes() - before).toBeLessThan(5 * MIB);
  const large = await (await open(setUp().receiver))({ count: 3, size: MIB });
  expect(await large.status).toBe(413);
  await Promise.all([slow.cut, large.cut, ...work]);
  expect(log.codes()).toEqual(["deadline_reached"]);
});

test("whole bodies that wait for a slow secret function are bounded too, and small ones still pass", async () => {
  const lookUp = gate();
  const secret = vi.fn(() => lookUp.opened.then(() => acme.secret));
  const { receiver } = setUp({ webhooks: webhooks({ secret }) });
  const text = "x".repeat(MIB - 100);
  const large = Array.from({ length: 70 }, (_, n) => deliver(receiver, { id: `e${n}`, text }));
  await Promise.race(large);
  const small = deliver(receiver, { id: "small" });
  await until(() => expect(secret).toHaveBeenCalledTimes(65));
  lookUp.open();
  expect(await small).toBe(200);
  expect((await Promise.all(large)).filter((status) => status === 503)).toHaveLength(6);
  expect(await deliver(receiver, { id: "after", text })).toBe(200);
});

test("a body in chunks of any size arrives as it was signed, and the chunks are left as they were", async () => {
  const { receiver, handler } = setUp();
  const { body, headers } = signed(LARGE);
  const bytes = Buffer.from(body);
  const ends = [0, 0, 1, 2, 3, 700, 701, 40_000, 40_001, 500_000, bytes.length];
  const chunks = ends.slice(1).map((end, index) => bytes.subarray(ends[index], end));
  const init = { method: "POST", headers, body: ReadableStream.from(chunks), duplex: "half" };
  expect((await receiver.fetch(new Request("http://localhost/", init))).status).toBe(200);
  expect(handler.mock.calls[0][0]).toMatchObject(LARGE);
  expect(String(bytes)).toBe(body);
});
