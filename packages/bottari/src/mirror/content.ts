import { isObject } from "@hooks/core/provider";
import type { BottariRow } from "../rows";

/** The parameters that sign an address at S3, CloudFront, Google Cloud, Azure and Notion, and others of their kind. */
const SIGNING_PARAMETER =
  /^(x-amz-|x-goog-|sk[a-z]{1,3}=|(s[eprtv]|spr|exp|ts|nonce|hmac|auth|policy|key-?pair-?id|keyname)=|[^=]*(sig|expir|token|accesskey|accessid))/i;

/** Any other parameter may say which file is meant. */
function unsigned(url: string): string {
  const [address, ...query] = url.split(/[?&]/);
  return [address, ...query.filter((parameter) => !SIGNING_PARAMETER.test(parameter))].join("&");
}

/** A row without the signatures in its hosted files' addresses, which differ on every read. */
export function stableContent(row: BottariRow): string {
  const text = JSON.stringify(row);
  if (!text.includes('"expiry_time"')) return text;
  return JSON.stringify(row, (_, value: unknown) =>
    isObject(value) && typeof value.url === "string" && "expiry_time" in value
      ? { ...value, url: unsigned(value.url), expiry_time: undefined }
      : value,
  );
}
