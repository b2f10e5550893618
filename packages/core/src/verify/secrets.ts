import { errorLabel, HooksError, type HooksErrorCode } from "../errors/hooks-error";
import { cleanCredential } from "../options/values";

/**
 * One signing secret, or several during a rotation. `undefined` is in the type so that an environment
 * variable can be passed as it is; an unset one is refused.
 */
export type Secrets = string | undefined | readonly (string | undefined)[];

/** Secrets, or a function that gives them for each delivery. It receives the tenant's scope, if any. */
export type SecretSource =
  Secrets | ((scope: string | undefined) => Secrets | null | Promise<Secrets | null>);

function cleanSecrets(label: string, secrets: unknown, code: HooksErrorCode, status?: number): string[] {
  const list: unknown[] = Array.isArray(secrets) && secrets.length > 0 ? secrets : [secrets];
  return list.map((secret, index) =>
    cleanCredential(list.length > 1 ? `${label} at index ${index}` : label, secret, code, status),
  );
}

/** Checks fixed secrets now, and a function's secrets at each delivery. */
export function secretReader(
  provider: string,
  source: SecretSource,
): string[] | ((scope: string | undefined) => Promise<string[]>) {
  if (typeof source !== "function") return cleanSecrets(`The ${provider} secret`, source, "invalid_secret");
  return async (scope) => {
    let secrets: unknown;
    try {
      secrets = await source(scope);
    } catch (error) {
      throw new HooksError(
        "secret_unavailable",
        `The ${provider} secret function threw (${errorLabel(error)}). Check where it reads secrets from.`,
        { status: 503 },
      );
    }
    return cleanSecrets(`The ${provider} secret for this delivery`, secrets, "secret_unavailable", 503);
  };
}
