import { errorLabel, HooksError } from "../errors/hooks-error";

/** Wraps a function of the user's that must answer at once, so that its failure names it and is handled. */
export function synchronous<Args extends unknown[], Result>(
  name: string,
  call: (...args: Args) => Result,
): (...args: Args) => Result {
  const failure = (what: string): HooksError =>
    new HooksError("invalid_option", `The \`${name}\` function ${what}.`, { status: 500 });
  return (...args) => {
    let result: Result;
    try {
      result = call(...args);
    } catch (error) {
      throw failure(`threw (${errorLabel(error)})`);
    }
    if (!(result instanceof Promise)) return result;
    result.catch(() => {});
    throw failure("gave a promise, and must be synchronous");
  };
}
