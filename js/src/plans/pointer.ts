/** A plan on a node. A run is one message, and does not wait. */

import { PlanError } from "../errors.ts";
import { type HeldRecord, type Location, ObjectPointer, Pointer } from "../pointer.ts";
import { serialize } from "../wire/index.ts";
import { ForceDelete, Held, OpenPlan, RunPlan } from "../wire/messages.ts";
import { NamedResult, Ref } from "../wire/python.ts";
import type { Tensor } from "../wire/tensors.ts";
import { malformed, split } from "../wire/tree.ts";
import { mapLeaves, plain } from "../wire/values.ts";
import { OPENED_PLAN, type Plan } from "./plan.ts";
import { type Program, readProgram } from "./program.ts";

/** The output, with `fill()` in place of each Ref, depth first. */
function filled(output: unknown, fill: () => unknown): unknown {
  return mapLeaves(output, (leaf) => {
    if (leaf instanceof NamedResult) return filled(leaf.items, fill);
    return Ref.is(leaf) ? fill() : leaf;
  });
}

export class PlanPointer extends ObjectPointer<Plan> {
  readonly name: string;
  readonly inputs: { dtype: string; shape: readonly number[] }[];
  /** The mode of later runs. It starts as the one that the plan was sent in. */
  training: boolean;
  /** For each mode, the different forms that its routes' outputs have. */
  readonly #outputs = new Map<boolean, unknown[]>();

  constructor(node: Location, held: Pick<HeldRecord, "id"> & Partial<HeldRecord>, program: Program) {
    super(node, held);
    this.name = program.name;
    this.inputs = program.inputs.map(([dtype, shape]) => ({ dtype, shape }));
    this.training = program.training ?? true;
    for (const mode of [true, false]) {
      const forms = program.routes
        .filter(({ training }) => (training ?? mode) === mode)
        .map(({ output }) => filled(output, () => Ref({ id: 0 })));
      this.#outputs.set(mode, [...new Map(forms.map((form) => [serialize(form).join(), form])).values()]);
    }
  }

  /** For a plan that a search found. */
  static async open(node: Location, held: HeldRecord): Promise<PlanPointer> {
    const program = await node.connection.call(OpenPlan({ id: held.id }), (reader, tree) => {
      const [code, fields] = split(tree);
      return code === OPENED_PLAN ? readProgram(reader, fields) : malformed("expected a plan");
    });
    node.connection.send(ForceDelete({ ids: program.state.map(({ value }) => Held.expect(value).id) }));
    return new PlanPointer(node, held, program);
  }

  /** Later runs are in eval mode, with no dropout and with running statistics. */
  eval(): this {
    this.training = false;
    return this;
  }

  /** Takes the plan's tensor inputs in order. Gives a pointer, or pointers in the arrays and objects that it returns. */
  run<Output = Pointer>(...inputs: (Pointer | Tensor)[]): Output {
    const node = this.location;
    const outputs = this.#outputs.get(this.training) ?? [];
    if (inputs.length !== this.inputs.length) {
      throw new PlanError(`${this.name} takes ${this.inputs.length} tensors, and was given ${inputs.length}`);
    }
    if (outputs.length !== 1) {
      const fault = outputs.length ? "returns different things for different sizes" : "has no code";
      throw new PlanError(`${this.name} ${fault} in ${this.training ? "training" : "eval"} mode; build it again`);
    }
    return node.withPointers((place) => {
      const ids = inputs.map(place).map((input) => {
        if (input instanceof Pointer) return input.idOn(node.connection);
        throw new PlanError(`the inputs of ${this.name} are pointers or tensors; make one with tensor()`);
      });
      const results: Pointer[] = [];
      const output = filled(outputs[0], () => results[results.push(new Pointer(node, { id: node.newId() })) - 1]);
      node.connection.send(
        RunPlan({ plan: this.id, inputs: ids, results: results.map(({ id }) => id), training: this.training }),
      );
      return plain(output) as Output;
    });
  }
}
