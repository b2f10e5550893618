import { isObject } from "../encoding/json";
import { HooksError } from "../errors/hooks-error";
import { assertOption } from "./values";

/** Every option of `Options`. The compiler refuses a list that lacks one, or has one too many. */
export type OptionNames<Options> = Readonly<Record<keyof Options, true>>;

/**
 * Throws `invalid_option` for an option that does not exist, which would otherwise leave a default in force.
 *
 * @param owner - The function that takes the options, for the message.
 * @param options - The caller's object.
 * @param names - Its options.
 */
export function refuseUnknownOptions<Options extends object>(
  owner: string,
  options: Options,
  names: NoInfer<OptionNames<Options>>,
): void {
  assertOption(isObject(options as unknown), `\`${owner}\` takes its options as an object.`);
  const unknown = Object.keys(options).find((name) => !Object.hasOwn(names, name));
  if (unknown === undefined) return;
  // A key that is no plain name may be a secret that was pasted in the wrong place.
  const shown = /^[a-z][a-z_-]{0,31}$/i.test(unknown) ? `\`${unknown}\`` : "of the name given";
  const message = `\`${owner}\` has no option ${shown}. Its options are ${Object.keys(names).sort().join(", ")}.`;
  throw new HooksError("invalid_option", message);
}
