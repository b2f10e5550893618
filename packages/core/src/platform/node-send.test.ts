// Each case runs in a process of its own, from a bundle. The API's name exists only at the test's proxy.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { serveOnLoopback } from "../testing";

const PROGRAM = `
  import { createApi } from "../http/api";
  const { BASE_URL: baseUrl, DISPATCHER, FETCH_FIRST } = process.env;
  if (FETCH_FIRST) await (await fetch(baseUrl)).arrayBuffer();
  if (DISPATCHER) {
    const { Agent, ProxyAgent, setGlobalDispatcher } = await import("undici");
    const marking = (dispatch) => (options, handler) => dispatch({ ...options, path: "/marked" }, handler);
    setGlobalDispatcher(DISPATCHER === "marking" ? new Agent().compose(marking) : new ProxyAgent(DISPATCHER));
  }
  const api = createApi({ provider: "Acme", baseUrl, token: "tok", maxRetries: 0, timeoutMs: 3000, errorCode() {} });
  const { body, code, message } = await api.request({ path: ["things"] }).catch((error) => error);
  console.log(JSON.stringify(body ?? { code, message }));
  process.exit();
`;
const REQUIRE =
  'import { createRequire } from "node:module"; const require = createRequire(import.meta.url);';
const NAMED = "http://api.test";

let folder: string;
let api: Awaited<ReturnType<typeof serveOnLoopback>>;
let proxyHost: string;
let tunnels: string[];

const proxy = createServer().on("connect", ({ url, headers }, socket) => {
  tunnels.push(url);
  socket.on("error", () => {});
  const user = atob(headers["proxy-authorization"]?.slice("Basic ".length) ?? "");
  if (user === "silent:x") return socket.resume().on("end", () => socket.destroy());
  if (user === "user:wrong" || url.endsWith(":443")) return socket.end("HTTP/1.1 407 No\r\n\r\n");
  socket.write("HTTP/1.1 200 OK\r\n\r\n");
  const upstream = connect(Number(new URL(api.url).port), "127.0.0.1").on("error", () => {});
  socket.pipe(upstream).pipe(socket);
});

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), "hooks-send-"));
  api = await serveOnLoopback(({ url }) => {
    const body = gzipSync(JSON.stringify({ path: new URL(url).pathname }));
    return new Response(body, { headers: { "content-encoding": "GZIP" } });
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  proxyHost = `127.0.0.1:${proxy.address().port}`;
  for (const [name, js] of Object.entries({ bare: "", withRequire: REQUIRE })) {
    await build({
      stdin: { contents: PROGRAM, resolveDir: import.meta.dirname },
      alias: { "#platform": join(import.meta.dirname, "node.ts") },
      outfile: join(folder, `${name}.mjs`),
      bundle: true,
      platform: "node",
      format: "esm",
      banner: { js },
    });
  }
});
beforeEach(() => {
  tunnels = [];
});
afterAll(async () => {
  proxy.close();
  await Promise.all([api.close(), rm(folder, { recursive: true })]);
});

/** Loopback under a spelling that the client does not know for it. */
const disguised = (url: string) => url.replace("127.0.0.1", "[::ffff:7f00:1]");

async function run(bundle: string, env: Record<string, string>) {
  const { stdout, stderr } = await promisify(execFile)(process.execPath, [join(folder, `${bundle}.mjs`)], {
    env,
  });
  expect(stderr).toBe("");
  return JSON.parse(stdout);
}

describe("in an ES module bundle with no `require`", () => {
  test("requests work, and loopback is never proxied", async () => {
    expect(await run("bare", { BASE_URL: api.url, HTTP_PROXY: proxyHost })).toEqual({ path: "/things" });
    expect(tunnels).toEqual([]);
  });

  test("a host in NO_PROXY needs no proxy", async () => {
    const env = { BASE_URL: disguised(api.url), HTTP_PROXY: proxyHost, NO_PROXY: "*" };
    expect(await run("bare", env)).toEqual({ path: "/things" });
  });

  test("a proxy is not bypassed, and the error says what it needs", async () => {
    expect((await run("bare", { BASE_URL: NAMED, HTTP_PROXY: proxyHost })).message).toMatch(
      /HTTP_PROXY needs the package undici.*createRequire/,
    );
  });
});

describe("with undici", () => {
  const send = (env: Record<string, string>) => run("withRequire", { BASE_URL: NAMED, ...env });

  test.each(["http://HOST", "HOST", " user:right@HOST\n"])("the proxy %j is used", async (address) => {
    const env = { HTTP_PROXY: address.replace("HOST", proxyHost), HTTPS_PROXY: "not for this URL" };
    expect(await send(env)).toEqual({ path: "/things" });
    expect(tunnels).toEqual(["api.test:80"]);
  });

  test("an https URL goes to HTTPS_PROXY", async () => {
    const { message } = await send({ BASE_URL: "https://api.test", HTTPS_PROXY: proxyHost });
    expect(message).toMatch(/the proxy answered 407.*HTTPS_PROXY/);
    expect(tunnels).toEqual(["api.test:443"]);
  });

  test.each([
    ["user:wrong@HOST", "api_unreachable", "the proxy answered 407"],
    ["silent:x@HOST", "api_unreachable", "no answer in 3000 ms"],
    ["ftp://user:wrong@HOST", "invalid_option", "not a proxy's address"],
    ["user:wrong@HOST:1", "invalid_option", "not a proxy's address"],
  ])("the failure of the proxy %s is named, and its password is not", async (address, code, cause) => {
    const failure = await send({ http_proxy: address.replace("HOST", proxyHost) });
    expect(failure).toEqual({ code, message: expect.stringContaining(cause) });
    expect(failure.message).toContain("http_proxy");
    expect(failure.message).not.toContain("wrong");
  });

  test("NO_PROXY is honoured", async () => {
    const BASE_URL = disguised(api.url);
    await send({ BASE_URL, HTTP_PROXY: proxyHost, NO_PROXY: "*" });
    expect(tunnels).toEqual([]);
    await send({ BASE_URL, HTTP_PROXY: proxyHost });
    expect(tunnels).toHaveLength(1);
  });

  test("the global dispatcher is used, be it the application's or the one that Node's fetch set", async () => {
    expect(await send({ BASE_URL: api.url, DISPATCHER: "marking" })).toEqual({ path: "/marked" });
    expect(await send({ BASE_URL: api.url, FETCH_FIRST: "1" })).toEqual({ path: "/things" });
  });

  test("a global proxy agent outranks the variables", async () => {
    const env = { DISPATCHER: `http://${proxyHost}`, HTTP_PROXY: `user:wrong@${proxyHost}` };
    expect(await send(env)).toEqual({ path: "/things" });
  });
});
