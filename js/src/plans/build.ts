/** Building a plan: its function runs once, on values that only record what is done to them. */

import { PlanError } from "../errors.ts";
import { type Context, Operators, parseArguments } from "../operators.ts";
import { ObjectPointer } from "../pointer.ts";
import { Ref } from "../wire/python.ts";
import { checkDType, type DType, isInexact, Tensor } from "../wire/tensors.ts";
import { isPlainObject, mapLeaves } from "../wire/values.ts";
import { BUFFER, PARAMETER, Plan } from "./plan.ts";
import type { Program } from "./program.ts";

/** A shape, for float32, or a dtype and a shape. -1 is a free size, and -2 a second one. */
export type InputSpec = readonly number[] | { dtype: DType; shape: readonly number[] };

export interface PlanOptions<Name extends string> {
  name?: string;
  /** The function is given these after its inputs. Floats are parameters, which training changes; others are buffers. */
  state?: Record<Name, Tensor>;
}

/** Stands for a tensor while a plan is built. */
export class Traced extends Operators {
  constructor(readonly context: Context<Traced>) {
    super();
  }

  /** So that `x + 1` and `x > 0` fail, where they would give nonsense. */
  [Symbol.toPrimitive](): never {
    throw new PlanError("a plan's tensors have no values while it is built; use their methods, such as x.add(1)");
  }
}

class Tracer implements Context<Traced> {
  readonly given: Traced[] = [];
  readonly #made: Traced[] = [];
  readonly #constants = new Map<Tensor, Traced>();
  readonly #operations: ({ name: string; results: Traced[] } & ReturnType<typeof parseArguments>)[] = [];
  #finished = false;

  input(): Traced {
    return this.given[this.given.push(new Traced(this)) - 1];
  }

  ops(count: number, name: string, ...given: unknown[]): Traced[] {
    if (this.#finished) throw new PlanError("this value is from a plan that is built; run the plan on a node");
    const results = Array.from({ length: count }, () => new Traced(this));
    this.#operations.push({ name, results, ...parseArguments(given, (argument) => this.#admit(argument)) });
    this.#made.push(...results);
    return results;
  }

  /** Inputs, state and constants take the first ids, so none can be given until the last constant is known. */
  finish(returned: unknown): Pick<Program, "operations" | "routes" | "constants"> {
    if (returned === undefined || returned instanceof Promise) {
      throw new PlanError("a plan's function must return its results, and cannot be async");
    }
    const output = mapLeaves(returned, (leaf) => this.#admit(leaf));
    this.#finished = true;
    const all = [...this.given, ...this.#constants.values(), ...this.#made];
    const ids = new Map<unknown, number>(all.map((traced, id) => [traced, id]));
    const refer = (value: unknown) => mapLeaves(value, (leaf) => (ids.has(leaf) ? Ref({ id: ids.get(leaf) }) : leaf));
    const operations = this.#operations.map(({ name, args, results, kwargs }) => ({
      name,
      args: args.map(refer),
      results: results.map((result) => ids.get(result) ?? null),
      kwargs: kwargs.map(([key, value]) => [key, refer(value)] as const),
    }));
    const route = {
      length: operations.length,
      output: asDicts(refer(output)),
      training: null,
      guardLength: null,
      inference: null,
    };
    return { operations, routes: [route], constants: [...this.#constants.keys()].map(bare) };
  }

  #admit(value: unknown): unknown {
    if (value instanceof ObjectPointer || (value instanceof Traced && value.context !== this)) {
      throw new PlanError("a plan cannot use a pointer or another plan's value; make it one of the inputs");
    }
    if (!(value instanceof Tensor)) return value;
    if (!this.#constants.has(value)) this.#constants.set(value, new Traced(this));
    return this.#constants.get(value);
  }
}

/** A copy without labels or gradient. */
function bare({ dtype, shape, data }: Tensor): Tensor {
  return new Tensor(dtype, shape, data.slice());
}

/** The value as a node would decode it. */
function asDicts(value: unknown): unknown {
  if (Array.isArray(value)) return Object.isFrozen(value) ? Object.freeze(value.map(asDicts)) : value.map(asDicts);
  const items = isPlainObject(value) ? Object.entries(value) : value instanceof Map ? [...value] : null;
  return items ? new Map(items.map(([key, item]) => [key, asDicts(item)])) : value;
}

/** `plan([[-1, 3]], (x) => x.add(x).abs())`. The function may return tensors in arrays and objects. */
export function plan<const Specs extends readonly InputSpec[], Name extends string = never>(
  specs: Specs,
  body: (...args: [...{ [Position in keyof Specs]: Traced }, Record<Name, Traced>]) => unknown,
  options: PlanOptions<Name> = {},
): Plan {
  const inputs = specs.map((spec) => {
    const { dtype, shape } = Array.isArray(spec) ? { dtype: "float32", shape: spec } : Object(spec);
    if (!Array.isArray(shape) || !shape.every(Number.isSafeInteger)) {
      throw new PlanError("a plan's inputs are a list of shapes, such as [[-1, 3]], or of { dtype, shape }");
    }
    return [checkDType(dtype), [...shape]] as const;
  });
  const state = Object.entries<Tensor>(options.state ?? {}).map(([name, value]) => {
    if (!(value instanceof Tensor)) throw new PlanError(`the state's ${JSON.stringify(name)} must be a tensor()`);
    return { names: [name], kind: isInexact(value.dtype) ? PARAMETER : BUFFER, value: bare(value) };
  });
  const tracer = new Tracer();
  const given = [
    ...inputs.map(() => tracer.input()),
    Object.fromEntries(state.map(({ names }) => [names[0], tracer.input()])),
  ];
  const code = tracer.finish(Reflect.apply(body, undefined, given));
  const name = options.name ?? (body.name || "plan");
  return new Plan({ name, inputs, state, ...code, arguments: null, training: null, tags: [], description: null });
}
