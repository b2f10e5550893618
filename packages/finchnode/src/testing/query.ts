import type { FinchnodeSimulatorOptions } from "./options";
import type { World } from "./world";

/** An error answer. Routes throw it. */
export class Refusal {
  readonly status: number;
  readonly code: string;

  constructor(status: number, code: string) {
    this.status = status;
    this.code = code;
  }
}

/** One request, and the state that answers it. */
export interface Query {
  world: World;
  options: FinchnodeSimulatorOptions;
  environment: string;
  now: number;
  parameters: URLSearchParams;
}

export function found<Value>(value: Value | undefined): Value {
  if (value === undefined) throw new Refusal(404, "not_found");
  return value;
}
