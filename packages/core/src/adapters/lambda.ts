/**
 * The adapter for AWS Lambda behind API Gateway (v1 and v2), a function URL or an Application Load Balancer.
 *
 * @example
 * ```ts
 * import type { Endpoint } from "@hooks/core";
 * import { toLambdaHandler } from "@hooks/core/lambda";
 *
 * declare const inbox: Endpoint;
 * export const handler = toLambdaHandler(inbox);
 * ```
 *
 * @module
 */
import { STATUS_CODES } from "node:http";
import type { Endpoint } from "../receive/endpoint";
import { bodyNotRaw } from "../verify/body";
import { assertEndpoint } from "./assert-endpoint";

/** The fields that the adapter reads from any of Lambda's HTTP events. */
export interface LambdaEvent {
  /** The method, from API Gateway v1 and a load balancer. */
  httpMethod?: string;
  /** The path, from API Gateway v1 and a load balancer. */
  path?: string;
  /** The path, from API Gateway v2 and a function URL. */
  rawPath?: string;
  /** The query, from API Gateway v2 and a function URL. */
  rawQueryString?: string;
  /** The query's parameters. */
  queryStringParameters?: Record<string, string | undefined> | null;
  /** The same as lists. */
  multiValueQueryStringParameters?: Record<string, string[] | undefined> | null;
  /** The headers. */
  headers?: Record<string, string | undefined> | null;
  /** The same as lists. */
  multiValueHeaders?: Record<string, string[] | undefined> | null;
  /** The body. */
  body?: string | null;
  /** Whether the body is in base64. */
  isBase64Encoded?: boolean;
  /** Holds the method in `http`, or marks a load balancer with `elb`. */
  requestContext?: object;
}

/** An answer in the form that the event's sender expects. */
export interface LambdaResult {
  /** The HTTP status. */
  statusCode: number;
  /** The status line, for a load balancer only. */
  statusDescription?: string;
  /** The headers. */
  headers?: Record<string, string>;
  /** The headers, where the event had them as lists. */
  multiValueHeaders?: Record<string, string[]>;
  /** The body. */
  body: string;
  /** Always `false`. */
  isBase64Encoded: boolean;
}

function queryOf(event: LambdaEvent, isEncoded: boolean): string {
  const encode = isEncoded ? String : encodeURIComponent;
  return Object.entries(event.multiValueQueryStringParameters ?? event.queryStringParameters ?? {})
    .flatMap(([name, values]) => [values ?? []].flat().map((value) => `${encode(name)}=${encode(value)}`))
    .join("&");
}

/** Turns a receiver or an inbox into a Lambda handler. It needs a proxy integration, which passes the body as sent. */
export function toLambdaHandler(endpoint: Endpoint): (event: LambdaEvent) => Promise<LambdaResult> {
  assertEndpoint(endpoint);
  return async (event) => {
    const { http, elb } = (event.requestContext ?? {}) as { http?: { method: string }; elb?: object };
    // A load balancer passes the query as it came, and API Gateway v1 decodes it.
    const query = event.rawQueryString ?? queryOf(event, elb !== undefined);
    const method = http?.method ?? event.httpMethod;
    const { status, headers, body } = await endpoint.handle({
      method: method ?? "POST",
      url: `${event.rawPath ?? event.path ?? "/"}${query && `?${query}`}`,
      headers: { ...event.headers, ...event.multiValueHeaders },
      readBody() {
        // An event with no method came through a non-proxy integration, which parses the body, as middleware may.
        const sent = method === undefined ? event.body : (event.body ?? "");
        if (typeof sent !== "string") throw bodyNotRaw();
        return event.isBase64Encoded ? Buffer.from(sent, "base64") : sent;
      },
    });
    const asLists = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, [value]]));
    return {
      statusCode: status,
      ...(elb && { statusDescription: `${status} ${STATUS_CODES[status]}` }),
      ...(event.multiValueHeaders ? { multiValueHeaders: asLists } : { headers: { ...headers } }),
      body,
      isBase64Encoded: false,
    };
  };
}
