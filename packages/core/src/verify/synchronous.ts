import { errorLabel, HooksError } from "../errors/hooks-error";

function failure(name: string, what: string): HooksError {
  return new HooksError("invalid_option", `The \`${name}\` function ${what}.`, { status: 500 });
}

/** Checks the result of a function of the user's that must answer at once. A promise's rejection is handled. */
export function refusePromise<Result>(name: string, result: Result): Result {
  if (!(result instanceof Promise)) return result;
  result.catch(() => {});
  throw failure(name, "gave a promise, and must be synchronous");
}

/** Wraps such a function so that its own failure names it too. */
export function synchronous<Args extends unknown[], Result>(
  name: string,
  call: (...args: Args) => Result,
): (...args: Args) => Result {
  return (...args) => {
    let result: Result;
    try {
      result = call(...args);
    } catch (error) {
      throw failure(name, `threw (${errorLabel(error)})`);
    }
    return refusePromise(name, result);
  };
}
