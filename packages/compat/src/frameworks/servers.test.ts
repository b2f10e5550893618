import "reflect-metadata";
import { once } from "node:events";
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from "node:http";
import { createRequire } from "node:module";
import { type AddressInfo, connect } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { createInbox, type Endpoint, type HooksError, memoryStore } from "@hooks/core";
import { toFastifyPlugin } from "@hooks/core/fastify";
import { toNodeHandler } from "@hooks/core/node";
import { finchnodeWebhooks } from "@hooks/finchnode";
import { All, Controller, Module, Req, Res } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import type { NestExpressApplication } from "@nestjs/platform-express";
import { FastifyAdapter, type NestFastifyApplication } from "@nestjs/platform-fastify";
import express5 from "express";
import Fastify, { type FastifyInstance } from "fastify";
import { Hono } from "hono";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createEndpoints, secretOf } from "../../fixtures/consumer/endpoints.mjs";
import { deliverySuite, expectRefusal, STOPPED_BY_JSON_PARSER, signed } from "./deliveries";
import { overHttp, type Transport } from "./transport";

type Endpoints = Record<"finchnode" | "bottari", Endpoint>;

const express4: typeof express5 = createRequire(import.meta.url)("express4");

async function listen(listener: RequestListener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  const close = async () => server.close().closeAllConnections();
  return { port, ...overHttp({ url: `http://127.0.0.1:${port}`, close }) };
}

async function listenWithFastify(app: FastifyInstance) {
  return overHttp({ url: await app.listen({ host: "127.0.0.1", port: 0 }), close: () => app.close() });
}

function suite(mount: (endpoints: Endpoints) => Promise<Transport>, stoppedEarlier?: Record<string, number>) {
  deliverySuite((observerUrl) => mount(createEndpoints(() => observerUrl)), stoppedEarlier);
}

/** Mounts an inbox for one test, and records what it reports. */
async function withInbox<Mounted extends Transport>(mount: (endpoints: Endpoints) => Promise<Mounted>) {
  const errors: HooksError[] = [];
  const inbox = createInbox({
    webhooks: finchnodeWebhooks({ secret: secretOf("acme") }),
    store: memoryStore(),
    onError: (error) => errors.push(error as HooksError),
  });
  const mounted = await mount({ finchnode: inbox, bottari: inbox });
  onTestFinished(async () => void (await mounted.close()));
  return { ...mounted, errors };
}

async function expectRawBodyRefusal(mount: (endpoints: Endpoints) => Promise<Transport>) {
  const { send, errors } = await withInbox(mount);
  expectRefusal(await send(signed()), 500, "body_not_raw");
  expect(errors.map(({ message }) => message)).toEqual([expect.stringContaining("before any body parser")]);
}

describe("node:http", () => {
  const mount = (endpoints: Endpoints) =>
    listen((request, response) =>
      toNodeHandler(request.url?.startsWith("/bottari") ? endpoints.bottari : endpoints.finchnode)(
        request,
        response,
      ),
    );
  suite(mount);

  test("reports a connection that ends early, and goes on serving", async () => {
    const { port, send, errors } = await withInbox(mount);
    connect(port, "127.0.0.1")
      .end("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{")
      .resume();
    await vi.waitFor(() => expect(errors).toMatchObject([{ code: "body_unreadable" }]), 5000);
    expect((await send(signed())).status).toBe(200);
  });

  test("refuses a declared excess before any of the body comes", async () => {
    const { port } = await withInbox(mount);
    const socket = connect(port, "127.0.0.1");
    socket.write("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n");
    expect(String(await once(socket, "data"))).toMatch(/^HTTP\/1.1 413/);
    socket.destroy();
  });

  test("refuses a stream that is set to decode its bytes", () =>
    expectRawBodyRefusal(({ finchnode }) =>
      listen((request, response) => toNodeHandler(finchnode)(request.setEncoding("utf8"), response)),
    ));

  test("leaves alone an answer that the application has already sent", async () => {
    let handling: Promise<void> | undefined;
    const { send } = await withInbox(({ finchnode }) =>
      listen((request, response) => {
        handling = toNodeHandler(finchnode)(request, response);
        response.writeHead(504).end();
      }),
    );
    expect((await send(signed())).status).toBe(504);
    await expect(handling).resolves.toBeUndefined();
  });

  test("the adapters refuse `fetch` in place of its endpoint", () => {
    const { fetch } = createEndpoints(() => "").finchnode;
    for (const adapt of [toNodeHandler, toFastifyPlugin])
      expect(() => adapt(fetch as never)).toThrow("not its `fetch`");
  });
});

describe.each([
  ["Express 4", express4],
  ["Express 5", express5],
])("%s", (_name, express) => {
  const behind =
    (...earlier: express5.RequestHandler[]) =>
    ({ finchnode, bottari }: Endpoints) => {
      const app = express().set("env", "test");
      for (const middleware of earlier) app.use(middleware);
      // `use` strips its path from `request.url`, and the scope must still see it.
      app.use("/finchnode/:tenant", toNodeHandler(finchnode));
      app.post("/bottari/:tenant", toNodeHandler(bottari));
      return listen(app.use(express.json()));
    };
  const keepRawBody = (request: IncomingMessage, _response: unknown, rawBody: Buffer) =>
    Object.assign(request, { rawBody });

  describe("before any parser", () =>
    suite(behind((_request, _response, next) => void setTimeout(() => next(), 1))));
  describe("after express.raw", () => suite(behind(express.raw({ type: "*/*", limit: "2mb" }))));
  describe("after express.json that keeps rawBody", () =>
    suite(behind(express.json({ limit: "2mb", verify: keepRawBody })), STOPPED_BY_JSON_PARSER));

  test("after express.json alone, names the cause", () => expectRawBodyRefusal(behind(express.json())));
});

describe("Fastify", () => {
  function mount({ finchnode, bottari }: Endpoints, app: FastifyInstance = Fastify()) {
    app.post("/before", async ({ body }) => ({ parsed: body }));
    app.register(toFastifyPlugin(finchnode), { prefix: "/finchnode/:tenant" });
    app.register(toFastifyPlugin(bottari), { prefix: "/bottari/:tenant" });
    app.post("/after", async ({ body }) => ({ parsed: body }));
    return listenWithFastify(app);
  }
  suite(mount);

  test("an upload that never ends gets its answer, and is then cut off", async () => {
    const webhooks = finchnodeWebhooks({ secret: secretOf("acme") });
    const inbox = createInbox({ webhooks, store: memoryStore(), deadlineMs: 200, onError() {} });
    const app = Fastify().register(toFastifyPlugin(inbox));
    const { port } = new URL(await app.listen({ host: "127.0.0.1", port: 0 }));
    onTestFinished(() => app.close());
    const socket = connect(Number(port), "127.0.0.1").on("error", () => {});
    socket.write("POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n");
    const trickle = setInterval(() => socket.write("1\r\nx\r\n"), 20);
    onTestFinished(() => clearInterval(trickle));
    expect(String(await once(socket, "data"))).toMatch(/^HTTP\/1.1 503/);
    await vi.waitFor(() => expect(socket.destroyed).toBe(true), 10_000);
  });

  test.each(["/before", "/after"])("the neighbour %s still gets parsed JSON", async (path) => {
    const { send } = await withInbox(mount);
    expect((await send({ ...signed(Buffer.from('{ "a": 1 }')), path })).body).toBe('{"parsed":{"a":1}}');
  });

  test("works under `inject`, which has no socket", async () => {
    const app = Fastify();
    await withInbox((endpoints) => mount(endpoints, app));
    const { path, headers, body } = signed();
    expect((await app.inject({ method: "POST", path, headers, body })).statusCode).toBe(200);
  });

  test("the application's own parser and body limit do not apply", async () => {
    const app = Fastify({ bodyLimit: 10 });
    app.addContentTypeParser("application/json", { parseAs: "string" }, async () => ({}));
    const { send } = await withInbox((endpoints) => mount(endpoints, app));
    expect((await send(signed())).status).toBe(200);
  });
});

describe("Hono", () => {
  function mount({ finchnode, bottari }: Endpoints, app = new Hono()) {
    app.all("/finchnode/:tenant", (context) => finchnode.fetch(context.req.raw));
    app.all("/bottari/:tenant", (context) => bottari.fetch(context.req.raw));
    // Otherwise Hono replaces the global `Request` and `Response` for the other suites too.
    return listen(getRequestListener(app.fetch, { overrideGlobalObjects: false }));
  }
  suite(mount);

  test("after middleware that read the body, names the cause", () =>
    expectRawBodyRefusal((endpoints) =>
      mount(
        endpoints,
        new Hono().use((context, next) => context.req.json().then(next)),
      ),
    ));
});

describe("NestJS on Express", () => {
  async function mount({ finchnode, bottari }: Endpoints, rawBody = true) {
    @Controller()
    class WebhooksController {
      @All("finchnode/:tenant")
      finchnode(@Req() request: IncomingMessage, @Res() response: ServerResponse) {
        return toNodeHandler(finchnode)(request, response);
      }

      @All("bottari/:tenant")
      bottari(@Req() request: IncomingMessage, @Res() response: ServerResponse) {
        return toNodeHandler(bottari)(request, response);
      }
    }
    @Module({ controllers: [WebhooksController] })
    class AppModule {}

    const app = await NestFactory.create<NestExpressApplication>(AppModule, { rawBody, logger: false });
    await app.useBodyParser("json", { limit: "2mb" }).listen(0, "127.0.0.1");
    return overHttp({ url: await app.getUrl(), close: () => app.close() });
  }
  suite(mount, STOPPED_BY_JSON_PARSER);

  test("without rawBody, names the cause", () =>
    expectRawBodyRefusal((endpoints) => mount(endpoints, false)));
});

describe("NestJS on Fastify", () =>
  suite(async ({ finchnode, bottari }) => {
    @Module({})
    class AppModule {}

    const app = await NestFactory.create<NestFastifyApplication>(AppModule, new FastifyAdapter(), {
      logger: false,
    });
    await app.register(toFastifyPlugin(finchnode), { prefix: "/finchnode/:tenant" });
    await app.register(toFastifyPlugin(bottari), { prefix: "/bottari/:tenant" });
    await app.listen(0, "127.0.0.1");
    return overHttp({ url: await app.getUrl(), close: () => app.close() });
  }));
