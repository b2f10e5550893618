import type { SecretSource, SignatureCheck, Webhooks, WebhooksOptions } from "@hooks/core";
import {
  assertOption,
  defineWebhooks,
  eventReader,
  isObject,
  refuseUnknownOptions,
  type SignatureScheme,
} from "@hooks/core/provider";
import { compile, validate, type ZodType } from "zod";
import { type BottariEvent, type BottariKnownEvent, bottariEventSchemas } from "./events";
import { bottariRetryPolicy } from "./retry-policy";

/** How an HMAC-SHA256 of the raw body is sent. Bottari's scheme is assumed, so each part can be replaced. */
export interface BottariSignatureFormat {
  /** The header's name. Default: `X-Bottari-Signature`. */
  header?: string;
  /** The text in front of the digest, which may be empty. Default: `sha256=`. */
  prefix?: string;
  /** How the digest is written. Default: `hex`. */
  encoding?: "hex" | "base64";
}

/** The options of {@link bottariWebhooks}. */
export interface BottariWebhooksOptions extends Omit<WebhooksOptions, "secret"> {
  /** The verification token: a string, a list, or a function that gives either. Default: none, which needs `onHandshake`. */
  secret?: SecretSource;
  /** Replaces parts of the assumed signature scheme, or the whole check. Default: the assumed scheme. */
  signature?: BottariSignatureFormat | SignatureCheck;
  /**
   * Receives the token that a new subscription sends, for a person to paste into Bottari's settings.
   * Anyone can send one, so never make it the secret until Bottari has accepted it.
   */
  onHandshake?: (token: string, scope: string | undefined) => unknown;
}

export const assumedSignature = {
  header: "X-Bottari-Signature",
  prefix: "sha256=",
  encoding: "hex",
} as const satisfies BottariSignatureFormat;

const recognize = eventReader<BottariKnownEvent, ZodType>(bottariEventSchemas, { compile, validate });

function schemeFor(format: BottariSignatureFormat): SignatureScheme {
  refuseUnknownOptions("signature", format, { header: true, prefix: true, encoding: true });
  const {
    header = assumedSignature.header,
    prefix = assumedSignature.prefix,
    encoding = assumedSignature.encoding,
  } = format;
  assertOption(typeof prefix === "string", "`signature.prefix` must be a string. It may be empty.");
  return {
    header,
    encoding,
    format: `${prefix}<${encoding}>`,
    parse(value) {
      // A repeated header arrives joined with commas, unless the comma is the prefix's own.
      const parts = value.includes(",") && !prefix.includes(",") ? value.split(",") : [value];
      const digests: string[] = [];
      for (const part of parts) {
        const signature = part.trim();
        if (signature.startsWith(prefix)) digests.push(signature.slice(prefix.length));
      }
      return { digests };
    },
  };
}

function handshakeToken({ id, verification_token: token }: Record<string, unknown>): string | undefined {
  // The sender is unknown and a person will copy the token, so it may hold no space or control character.
  return id === undefined && typeof token === "string" && /^[!-~]+$/.test(token) ? token : undefined;
}

/**
 * Makes the verifier of Bottari's deliveries.
 *
 * @example
 * ```ts
 * import { bottariWebhooks } from "@hooks/bottari";
 *
 * declare const request: Request;
 *
 * const webhooks = bottariWebhooks({ secret: process.env.BOTTARI_WEBHOOK_SECRET });
 * const event = await webhooks.verify({ body: await request.arrayBuffer(), headers: request.headers });
 * if (event.type === "comment.created") console.log(event.data.page_id);
 * ```
 */
export function bottariWebhooks(options: BottariWebhooksOptions): Webhooks<BottariEvent> {
  assertOption(isObject(options as unknown), "`bottariWebhooks` takes an object, such as `{ secret }`.");
  refuseUnknownOptions("bottariWebhooks", options, {
    secret: true,
    now: true,
    signature: true,
    onHandshake: true,
  });
  const { secret, now, signature = {}, onHandshake } = options;
  assertOption(
    typeof signature === "function" || isObject(signature),
    "`signature` must be `{ header, prefix, encoding }` or a function.",
  );
  assertOption(
    onHandshake === undefined || typeof onHandshake === "function",
    "`onHandshake` must be a function.",
  );
  const unset = [secret]
    .flat()
    .every((each) => (typeof each === "string" ? each.trim() === "" : each == null));
  return defineWebhooks({
    name: "bottari",
    // The handshake is how the first secret arrives. Until then events get 503, and Bottari retries them.
    secret: onHandshake && unset ? () => undefined : secret,
    now,
    retryPolicy: bottariRetryPolicy,
    signature: typeof signature === "function" ? signature : schemeFor(signature),
    recognize,
    subjectFields: ["id", "page_id", "data_source_id", "workspace_id"],
    timeField: "timestamp",
    handshake: { token: handshakeToken, accept: onHandshake },
  });
}
