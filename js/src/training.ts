/** Training on one node's dataset. The loop runs there; each round, this side sends the state and adds the changes. */

import type { Connection } from "./connection.ts";
import { RequestDeniedError, TrainingError, UpdateError } from "./errors.ts";
import { BUFFER, PARAMETER, Plan } from "./plans/plan.ts";
import type { Location } from "./pointer.ts";
import { type Status, waitFor, type WaitOptions } from "./requests.ts";
import { CloseJob, GetSigner, JobState, JobStep, OpenJob } from "./wire/messages.ts";
import { isInexact, Tensor, tensor } from "./wire/tensors.ts";
import { float } from "./wire/tree.ts";
import { plain } from "./wire/values.ts";

/** These have the meanings and defaults of `TrainConfig` and `fit` in docs/federated.md. */
export interface TrainOptions {
  loss?: string | Plan;
  transform?: Plan;
  optimizer?: string;
  /** Under torch's own names, such as `lr` and `weight_decay`. */
  optimizerArgs?: Record<string, unknown>;
  schedule?: string;
  scheduleArgs?: Record<string, unknown>;
  batchSize?: number;
  epochs?: number;
  maxBatches?: number;
  shuffle?: boolean;
  dropLast?: boolean;
  fillna?: number | Record<string, number>;
  dropna?: boolean;
  rounds?: number;
  seed?: number;
  dp?: { epsilon: number; delta?: number; clip?: number; noiseMultiplier?: number };
  /** The model's inputs and outputs by name. By default they are in the dataset's order. */
  columns?: readonly string[];
  classes?: readonly string[];
  reason?: string;
}

export interface TrainedRound {
  index: number;
  rows: number;
  /** Null under differential privacy. */
  loss: number | null;
}

export interface Trained {
  model: Plan;
  rounds: TrainedRound[];
  /** What the run cost, under differential privacy. */
  epsilon: number | null;
}

type Dataset = { name: string; columns: readonly string[]; classes: readonly string[]; location: Location };

const FORMAT_VERSION = 3;
const randomWord = () => crypto.getRandomValues(new Uint32Array(1))[0];

function refuseUnknown(others: object, where: string): void {
  const [name] = Object.keys(others);
  if (name !== undefined)
    throw new TrainingError(`${where} has no option ${JSON.stringify(name)}; see docs/javascript.md`);
}

function privacy({ epsilon, delta = 1e-5, clip = 1, noiseMultiplier, ...others }: NonNullable<TrainOptions["dp"]>) {
  refuseUnknown(others, "dp");
  return {
    epsilon: float(epsilon),
    delta,
    clip: float(clip),
    noise_multiplier: noiseMultiplier && float(noiseMultiplier),
  };
}

function changed(old: Tensor, change: unknown): Tensor {
  if (!(change instanceof Tensor) || `${change.shape}` !== `${old.shape}` || !change.data.every(Number.isFinite)) {
    throw new UpdateError("the node's update is not finite, or does not fit the model; try a lower learning rate");
  }
  const values = Array.from(change.data as Float64Array, (step, index) => {
    const value = old.data[index];
    if (typeof value === "bigint") return value + BigInt(Math.round(step));
    return value + (isInexact(old.dtype) ? step : Math.round(step));
  });
  return tensor(values, { dtype: old.dtype, shape: old.shape });
}

/** A job that the node has. On private data it waits for the owner, unless a privacy budget covers it. */
export class Job {
  readonly id: string;
  /** As the last whole round left it. */
  model: Plan;
  readonly rounds: TrainedRound[] = [];
  #running: Promise<Trained> | null = null;

  private constructor(
    private readonly connection: Connection,
    private state: ReturnType<typeof JobState>,
    model: Plan,
    private readonly terms: { live: string[]; rounds: number; seed: number },
  ) {
    this.id = state.id;
    this.model = model;
  }

  static async open(dataset: Dataset, model: Plan, options: TrainOptions): Promise<Job> {
    const { loss = "cross_entropy", transform, optimizer, optimizerArgs, schedule, scheduleArgs, ...rest } = options;
    const { batchSize, epochs, maxBatches, shuffle, dropLast, rounds = 10, seed = randomWord(), ...last } = rest;
    const {
      dp,
      columns = dataset.columns,
      classes = dataset.classes,
      reason = "",
      fillna = null,
      dropna = false,
      ...others
    } = last;
    refuseUnknown(others, "train()");
    if (!(model instanceof Plan)) throw new TrainingError("the model must be a plan; get() one that is on a node");
    const settings = {
      ...{ optimizer, optimizer_args: optimizerArgs, schedule, schedule_args: scheduleArgs, batch_size: batchSize },
      ...{ epochs, max_batches: maxBatches, shuffle, drop_last: dropLast },
    };
    const named = (test: (kind: number) => boolean) =>
      model.program.state.filter(({ kind }) => test(kind)).map(({ names }) => names[0]);
    const layout = { parameters: named((kind) => kind === PARAMETER), buffers: named((kind) => !dp && kind >= BUFFER) };
    const { connection, id: site } = dataset.location;
    const signer = await connection.call(GetSigner({ dataset: dataset.name }));
    const job = {
      ...{ version: FORMAT_VERSION, dataset: dataset.name, model, loss, transform, layout, trains: true, rounds },
      settings: Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined)),
      run: [randomWord(), randomWord()].map((word) => word.toString(16)).join(""),
      ...{ participants: new Map([[site, signer]]), site, columns, classes, fillna, dropna, dp: dp && privacy(dp) },
    };
    const state = JobState.expect(await connection.call(OpenJob({ job, reason })));
    return new Job(connection, state, model, { live: [...layout.parameters, ...layout.buffers], rounds, seed });
  }

  async status(): Promise<Status> {
    return (await this.#refresh()).status as Status;
  }

  /** Wait for approval, and run the rounds. After a timeout or an abort, call it again to go on. */
  result(options: WaitOptions & { onRound?: (round: TrainedRound, model: Plan) => void } = {}): Promise<Trained> {
    return (this.#running ??= this.#train(options).catch((error) => {
      this.#running = null;
      throw error;
    }));
  }

  /** End the job and its approval. `result()` does so after the last round. */
  async close(): Promise<void> {
    await this.connection.call(CloseJob({ job: this.id, final: true }));
    this.state = JobState({ ...this.state, status: this.rounds.length < this.terms.rounds ? "withdrawn" : "done" });
  }

  /** A job on public data is active from the start, and the node keeps no record of it to ask about. */
  async #refresh(): Promise<ReturnType<typeof JobState>> {
    if (this.state.status === "active" || this.id.startsWith("public-")) return this.state;
    return (this.state = JobState.expect(await this.connection.call(OpenJob({ job: this.id, reason: "" }))));
  }

  async #train(options: NonNullable<Parameters<Job["result"]>[0]>): Promise<Trained> {
    const { status, note, epsilon } = await waitFor(this.connection, () => this.#refresh(), options);
    if (status !== "active") {
      const kind = ["denied", "withdrawn"].includes(status) ? RequestDeniedError : TrainingError;
      throw new kind(`job ${this.id} is ${status}${note ? `: ${JSON.stringify(note)}` : ""}; file another`);
    }
    while (this.rounds.length < this.terms.rounds) {
      options.signal?.throwIfAborted();
      const round = await this.#round(this.rounds.length);
      this.rounds.push(round);
      options.onRound?.(round, this.model);
    }
    await this.close();
    return { model: this.model, rounds: this.rounds, epsilon: plain(epsilon) as number | null };
  }

  async #round(index: number): Promise<TrainedRound> {
    const step = (step: string, given: unknown) => this.connection.call(JobStep({ job: this.id, step, given }));
    const all = this.model.state;
    const state = new Map(
      this.terms.live.map((name) => [name, new Tensor(all[name].dtype, all[name].shape, all[name].data)]),
    );
    await step("round", { state, terms: {}, index, seed: this.terms.seed + index, sealed: null });
    const update = plain(await step("collect", null)) as {
      count: number;
      changes: Record<string, unknown>;
      loss: number;
    };
    const entries = Array.from(state, ([name, old]) => [name, changed(old, update.changes[name])]);
    this.model = this.model.withState(Object.fromEntries(entries));
    return { index, rows: update.count, loss: update.loss };
  }
}
