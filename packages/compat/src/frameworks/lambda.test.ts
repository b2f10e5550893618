// These events are constructed to the types of @types/aws-lambda. None was captured from AWS.
import { isUtf8 } from "node:buffer";
import { toLambdaHandler } from "@hooks/core/lambda";
import type * as aws from "aws-lambda";
import { describe, expect, expectTypeOf, test } from "vitest";
import { createEndpoints } from "../../fixtures/consumer/endpoints.mjs";
import { deliverySuite, signed } from "./deliveries";
import type { Sent } from "./transport";

type Pairs = [name: string, value: string][];

function grouped<Value>(pairs: Pairs, merge: (values: string[]) => Value): Record<string, Value> {
  const valuesOf = (name: string) => pairs.filter(([each]) => each === name).map(([, value]) => value);
  return Object.fromEntries(pairs.map(([name]) => [name, merge(valuesOf(name))]));
}
const lists = (pairs: Pairs) => grouped(pairs, (values) => values);
const lastValues = (pairs: Pairs) => grouped(pairs, (values) => values.at(-1));
const joined = (pairs: Pairs) => grouped(pairs, (values) => values.join(","));

function partsOf(sent: Sent, alwaysBase64: boolean) {
  const { pathname: path, search, searchParams } = new URL(sent.path, "http://localhost");
  const bytes = Buffer.concat([sent.body].flat());
  const isBase64Encoded = bytes.length > 0 && (alwaysBase64 || !isUtf8(bytes));
  const headers: Pairs = Object.entries({ Host: "localhost", ...sent.headers }).flatMap(([name, values]) =>
    [values].flat().map((value): Pairs[0] => [name, value]),
  );
  return {
    method: sent.method,
    path,
    rawQuery: search.slice(1),
    query: [...searchParams],
    encodedQuery: (search.match(/[^?&]+/g) ?? []).map((pair) => pair.split("=")) as Pairs,
    headers,
    lowerHeaders: headers.map(([name, value]) => [name.toLowerCase(), value]) as Pairs,
    body: bytes.toString(isBase64Encoded ? "base64" : "utf8"),
    isBase64Encoded,
  };
}
type Parts = ReturnType<typeof partsOf>;

function gatewayV1({ method, path, query, headers, body, isBase64Encoded }: Parts): aws.APIGatewayProxyEvent {
  return {
    resource: "/{proxy+}",
    path,
    httpMethod: method,
    headers: lastValues(headers),
    multiValueHeaders: lists(headers),
    queryStringParameters: query.length > 0 ? lastValues(query) : null,
    multiValueQueryStringParameters: query.length > 0 ? lists(query) : null,
    pathParameters: { proxy: path.slice(1) },
    stageVariables: null,
    requestContext: {
      stage: "live",
      path: `/live${path}`,
      httpMethod: method,
    } as aws.APIGatewayEventRequestContext,
    body: body || null,
    isBase64Encoded,
  };
}

/** Payload format 2.0, which HTTP APIs and function URLs share. */
function payloadV2(parts: Parts, routeKey: string): aws.APIGatewayProxyEventV2 & aws.LambdaFunctionURLEvent {
  const { method, path, query, body } = parts;
  return {
    version: "2.0",
    routeKey,
    rawPath: path,
    rawQueryString: parts.rawQuery,
    headers: joined(parts.lowerHeaders),
    ...(query.length > 0 && { queryStringParameters: joined(query) }),
    requestContext: { routeKey, http: { method, path } } as aws.APIGatewayEventRequestContextV2,
    ...(body && { body }),
    isBase64Encoded: parts.isBase64Encoded,
  };
}

function loadBalancer(parts: Parts, multiValue: boolean): aws.ALBEvent {
  const { method, path, lowerHeaders, encodedQuery, body, isBase64Encoded } = parts;
  return {
    requestContext: { elb: { targetGroupArn: "arn:aws:elasticloadbalancing:region:0:targetgroup/hooks/0" } },
    httpMethod: method,
    path,
    ...(multiValue
      ? { multiValueHeaders: lists(lowerHeaders), multiValueQueryStringParameters: lists(encodedQuery) }
      : { headers: lastValues(lowerHeaders), queryStringParameters: lastValues(encodedQuery) }),
    body,
    isBase64Encoded,
  };
}

const SOURCES = [
  { name: "API Gateway v1", build: gatewayV1, asLists: true },
  { name: "API Gateway v2", build: (parts: Parts) => payloadV2(parts, "ANY /{proxy+}") },
  { name: "a function URL", build: (parts: Parts) => payloadV2(parts, "$default") },
  { name: "ALB with multi-value headers", build: (parts: Parts) => loadBalancer(parts, true), asLists: true },
  {
    name: "ALB",
    build: (parts: Parts) => loadBalancer(parts, false),
    // It keeps only the last of a repeated header.
    stoppedEarlier: { "a signature spread over two headers": 401 },
  },
];

describe.each(SOURCES)("$name", ({ name, build, asLists, stoppedEarlier }) => {
  describe.each(["text", "base64"])("with a %s body", (encoding) =>
    deliverySuite(async (observerUrl) => {
      const { finchnode, bottari } = createEndpoints(() => observerUrl);
      return {
        close: async () => {},
        async send(sent) {
          const handler = toLambdaHandler(sent.path.startsWith("/bottari") ? bottari : finchnode);
          const result = await handler(
            JSON.parse(JSON.stringify(build(partsOf(sent, encoding === "base64")))),
          );
          const { statusCode, statusDescription, body, multiValueHeaders } = result;
          expect(statusDescription?.slice(0, 4)).toBe(name.startsWith("ALB") ? `${statusCode} ` : undefined);
          expect(result).not.toHaveProperty(asLists ? "headers" : "multiValueHeaders");
          const fromLists = Object.entries(multiValueHeaders ?? {}).map(([name, values]) => [
            name,
            values.join(),
          ]);
          return { status: statusCode, headers: result.headers ?? Object.fromEntries(fromLists), body };
        },
      };
    }, stoppedEarlier),
  );
});

const handler = toLambdaHandler(createEndpoints(() => "").finchnode);
const proxied = gatewayV1(partsOf(signed(), false));
const payload = JSON.parse(proxied.body as string);

test.each([
  ["a non-proxy integration that passes the payload as the event", payload],
  ["a mapping template that parses the body", { headers: proxied.headers, body: payload }],
  ["middleware that parses the body", { ...proxied, body: payload }],
  ["middleware that parses a base64 body", { ...proxied, body: payload, isBase64Encoded: true }],
])("names the cause behind %s", async (_name, event) => {
  expect(await handler(event)).toMatchObject({ statusCode: 500, body: '{"error":"body_not_raw"}' });
});

test("the handler has each of AWS's handler types", () => {
  expectTypeOf(handler).toExtend<aws.APIGatewayProxyHandler>();
  expectTypeOf(handler).toExtend<aws.APIGatewayProxyHandlerV2>();
  expectTypeOf(handler).toExtend<aws.LambdaFunctionURLHandler>();
  expectTypeOf(handler).toExtend<aws.ALBHandler>();
});
