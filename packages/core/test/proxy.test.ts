import { once } from "node:events";
import { connect, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { until } from "./support/provider";
import { startProxy } from "./support/proxy.mjs";

/** An echo server behind the proxy. A fault test proves nothing if its faults do not happen. */
async function setUp() {
  const server = { heard: [], closed: 0 };
  const echo = createServer((socket) => {
    socket.on("error", () => {}).on("close", () => server.closed++);
    socket.on("data", (data) => server.heard.push(`${data}`) && socket.write(data));
  }).listen(0, "127.0.0.1");
  await once(echo, "listening");
  const proxy = await startProxy(`tcp://127.0.0.1:${echo.address().port}`, { roundTripMs: 2 });
  onTestFinished(() => proxy.close().then(() => void echo.close()));
  function open() {
    const socket = connect(Number(new URL(proxy.url).port), "127.0.0.1").on("error", () => {});
    const replies = [];
    socket.on("data", (data) => replies.push(`${data}`));
    return { socket, replies, ask: (text) => socket.write(text) && once(socket, "data") };
  }
  return { proxy, server, open };
}

test("a half-open connection passes nothing, not even its end, while a new one works", async () => {
  const { proxy, server, open } = await setUp();
  const old = open();
  await old.ask("one");
  proxy.halfOpen();
  old.socket.end("lost");
  const fresh = open();
  await fresh.ask("two");
  await fresh.ask("three");
  expect(server).toEqual({ heard: ["one", "two", "three"], closed: 0 });
  expect(proxy.roundTrips).toBe(3);
  proxy.cut();
  await until(() => expect(server.closed).toBe(2));
});

test.for(["cut", "mute"])("a request arrives and only its reply is lost: %s", async (how) => {
  const { proxy, server, open } = await setUp();
  const lost = proxy.loseReplyTo(/commit/i, how);
  const first = open();
  await first.ask("begin");
  first.socket.write("COMMIT");
  await lost;
  await open().ask("COMMIT");
  expect(server.heard).toEqual(["begin", "COMMIT", "COMMIT"]);
  expect(first.replies).toEqual(["begin"]);
  await until(() => expect(first.socket.destroyed).toBe(how === "cut"));
});
