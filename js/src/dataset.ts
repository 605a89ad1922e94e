/** A node's dataset, as its users see it. */

import { ObjectNotFoundError, TrainingError } from "./errors.ts";
import type { Plan } from "./plans/plan.ts";
import { factsOf, type Location, Pointer } from "./pointer.ts";
import { Job, type TrainOptions } from "./training.ts";
import { DatasetRecord, GetBudget, Held, Query } from "./wire/messages.ts";
import { float } from "./wire/tree.ts";
import { plain } from "./wire/values.ts";

export class Dataset {
  readonly name: string;
  /** Read-only pointers. */
  readonly data: Pointer;
  readonly targets: Pointer | null;
  /** The shape and dtype of `data`. */
  readonly shape: readonly number[];
  readonly dtype: string;
  /** Whether its values leave only through approved requests. */
  readonly private: boolean;
  readonly columns: readonly string[];
  readonly classes: readonly string[];
  readonly description: string | null;
  readonly tags: readonly string[];
  /** Public rows of the same form, to try code on. */
  readonly mock: Dataset | null;
  readonly #isMock: boolean;

  constructor(node: Location, value: unknown, isMock = false) {
    const record = DatasetRecord.expect(value);
    const data = Held.expect(record.data);
    ({ shape: this.shape, dtype: this.dtype, private: this.private } = factsOf(data));
    ({ name: this.name, columns: this.columns, classes: this.classes, tags: this.tags } = record);
    this.description = record.description;
    this.data = new Pointer(node, data);
    this.targets = record.targets ? new Pointer(node, Held.expect(record.targets)) : null;
    this.mock = record.mock ? new Dataset(node, record.mock, true) : null;
    this.#isMock = isMock;
  }

  get location(): Location {
    return this.data.location;
  }

  get length(): number {
    return this.shape[0];
  }

  /** File a job that trains the model on these rows. `job.result()` runs it. */
  async train(model: Plan, options: TrainOptions = {}): Promise<Job> {
    if (this.#isMock) throw new TrainingError("a job runs on a dataset and not on its mock; train on the dataset");
    return Job.open(this, model, options);
  }

  /** The epsilon that is left for all users together, or null if there is no budget. */
  async budget(): Promise<number | null> {
    if (this.#isMock) return null;
    return plain(await this.location.connection.call(GetBudget({ dataset: this.name }))) as number | null;
  }

  /** The number of rows, with noise. Like the two below, it spends `epsilon` and needs no approval. */
  async count({ epsilon }: { epsilon: number }): Promise<number> {
    return this.#query("count", epsilon, {});
  }

  /** A column's mean, with noise. Values beyond the bounds count as the bound. "targets" names the targets. */
  async mean(column: string | number, options: { bounds: [number, number]; epsilon: number }): Promise<number> {
    return this.#query("mean", options.epsilon, { column: this.#number(column), bounds: options.bounds.map(float) });
  }

  /** The counts between each edge and the next, with noise. */
  async histogram(column: string | number, options: { edges: number[]; epsilon: number }): Promise<number[]> {
    return this.#query("histogram", options.epsilon, { column: this.#number(column), edges: options.edges.map(float) });
  }

  dispose(): void {
    for (const part of [this.data, this.targets, this.mock]) part?.dispose();
  }

  async #query<T>(kind: string, epsilon: number, settings: object): Promise<T> {
    const query = { kind, epsilon: float(epsilon), ...settings };
    return plain(await this.location.connection.call(Query({ dataset: this.name, query, onMock: this.#isMock }))) as T;
  }

  #number(column: string | number): number | null {
    if (typeof column === "number") return column;
    if (this.columns.includes(column)) return this.columns.indexOf(column);
    if (column === "targets") return null;
    throw new ObjectNotFoundError(`there is no column ${JSON.stringify(column)}; use one of .columns, or "targets"`);
  }
}
