/** A plan: a list of operations with its state. */

import { PlanError } from "../errors.ts";
import { Tensor } from "../wire/tensors.ts";
import { malformed, type Tree } from "../wire/tree.ts";
import { register, SIMPLIFY, type Writer } from "../wire/values.ts";
import { listing } from "./listing.ts";
import { LAYOUT, type Program, readProgram } from "./program.ts";

export const [PLAN, OPENED_PLAN] = [21, 124];
export const [PARAMETER, FROZEN_PARAMETER, BUFFER] = [0, 1, 2];

/** It runs on a node: `node.send(plan).run(x)`. It never changes; `withState` gives another. */
export class Plan {
  constructor(readonly program: Program) {}

  get name(): string {
    return this.program.name;
  }

  /** The size -1 is the first free size, and -2 the second. */
  get inputs(): { dtype: string; shape: readonly number[] }[] {
    return this.program.inputs.map(([dtype, shape]) => ({ dtype, shape }));
  }

  /** Parameters and buffers, each under its first name. */
  get state(): Record<string, Tensor> {
    return Object.fromEntries(this.program.state.map(({ names, value }) => [names[0], value as Tensor]));
  }

  /** The same plan, with other values for these entries of its state. */
  withState(values: Record<string, Tensor>): Plan {
    const own = this.state;
    for (const [name, value] of Object.entries(values)) {
      const old = Object.hasOwn(own, name) ? own[name] : null;
      if (!(value instanceof Tensor) || value.dtype !== old?.dtype || `${value.shape}` !== `${old.shape}`) {
        throw new PlanError(`this plan's state has no entry ${JSON.stringify(name)} of that dtype and shape`);
      }
    }
    const all = { ...own, ...values };
    return new Plan({
      ...this.program,
      state: this.program.state.map((slot) => ({ ...slot, value: all[slot.names[0]] })),
    });
  }

  /** The listing, in the form that Python prints. */
  toString(): string {
    return listing(this.program);
  }

  [SIMPLIFY](writer: Writer): Tree {
    return [PLAN, LAYOUT.write(writer, this.program)];
  }
}

register(PLAN, (reader, fields) => {
  const program = readProgram(reader, fields);
  const tensors = [...program.state.map((slot) => slot.value), ...program.constants];
  return tensors.every((each) => each instanceof Tensor)
    ? new Plan(program)
    : malformed("a plan's state must be tensors");
});
