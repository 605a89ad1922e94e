/** A node's dataset, as its users see it. */

import { TrainingError } from "./errors.ts";
import type { Plan } from "./plans/plan.ts";
import { factsOf, type Location, Pointer } from "./pointer.ts";
import { Job, type TrainOptions } from "./training.ts";
import { DatasetRecord, GetBudget, GetSchema, Held, OpenColumn, Query } from "./wire/messages.ts";
import { float } from "./wire/tree.ts";
import { plain } from "./wire/values.ts";

/** What is published of a column. */
export interface Field {
  name: string;
  type: "number" | "category" | "date" | "text" | "image" | "id";
  gaps: boolean;
  /** Those that enough people have. */
  levels: (string | number)[];
  /** Whether it has other levels too. */
  rare: boolean;
}

/** `maxRows` is how many of each person's rows count, where people have several. By default one does. */
export interface QueryOptions {
  epsilon: number;
  maxRows?: number;
}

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

  async schema(): Promise<Field[]> {
    return (plain(await this.location.connection.call(GetSchema({ dataset: this.name }))) as { columns: Field[] })
      .columns;
  }

  /** A read-only pointer to a column: numbers in float64, a category's places in its levels, or the days since 1970. */
  async column(name: string): Promise<Pointer> {
    const held = await this.location.connection.call(
      OpenColumn({ dataset: this.name, column: name, data: this.data.id }),
    );
    return new Pointer(this.location, Held.expect(held));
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

  /** The number of people, with noise. Like the two below, it spends `epsilon` and needs no approval. */
  async count(options: QueryOptions): Promise<number> {
    return this.#query("count", options, {});
  }

  /** The mean of a column's known values, with noise. Those beyond the bounds count as the bound. */
  async mean(column: string | number, options: QueryOptions & { bounds: [number, number] }): Promise<number> {
    return this.#query("mean", options, { column: this.#named(column), bounds: options.bounds.map(float) });
  }

  /** The counts between each edge and the next, with noise. */
  async histogram(column: string | number, options: QueryOptions & { edges: number[] }): Promise<number[]> {
    return this.#query("histogram", options, { column: this.#named(column), edges: options.edges.map(float) });
  }

  dispose(): void {
    for (const part of [this.data, this.targets, this.mock]) part?.dispose();
  }

  async #query<T>(kind: string, { epsilon, maxRows = 1 }: QueryOptions, settings: object): Promise<T> {
    const query = { kind, epsilon: float(epsilon), max_rows: maxRows, ...settings };
    return plain(await this.location.connection.call(Query({ dataset: this.name, query, onMock: this.#isMock }))) as T;
  }

  /** "targets" names the targets, unless the data has a column of that name. */
  #named(column: string | number): string | number | null {
    return column === "targets" && !this.columns.includes(column) ? null : column;
  }
}
