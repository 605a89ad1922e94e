/** The errors of docs/protocol.md, under the names that they have in Python. `code` is the one on the wire. */

export class SyftError extends Error {
  static readonly code: string = "error";
  readonly code = (this.constructor as typeof SyftError).code;

  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = NAMES.get(this.constructor) ?? this.constructor.name;
  }
}

export class ProtocolError extends SyftError {
  static override readonly code: string = "protocol";
}
export class VersionError extends SyftError {
  static override readonly code: string = "version";
}
export class SerializationError extends SyftError {
  static override readonly code: string = "serialization";
}
export class LimitError extends SyftError {
  static override readonly code: string = "limit";
}
export class QuotaError extends LimitError {
  static override readonly code: string = "quota";
}
export class AuthenticationError extends SyftError {
  static override readonly code: string = "authentication";
}
export class NodeConnectionError extends SyftError {
  static override readonly code: string = "connection";
}
export class CertificateError extends NodeConnectionError {
  static override readonly code: string = "certificate";
}
export class WorkerLostError extends SyftError {
  static override readonly code: string = "worker_lost";
}
export class CancelledError extends SyftError {
  static override readonly code: string = "cancelled";
}
export class ObjectNotFoundError extends SyftError {
  static override readonly code: string = "not_found";
}
export class OperationError extends SyftError {
  static override readonly code: string = "operation";
}
export class OperationIndexError extends OperationError {
  static override readonly code: string = "index";
}
export class OperatorNotAllowedError extends OperationError {
  static override readonly code: string = "not_allowed";
}
export class ReadOnlyError extends OperationError {
  static override readonly code: string = "read_only";
}
export class RangeError extends OperationError {
  static override readonly code: string = "range";
}
export class EncodingError extends OperationError {
  static override readonly code: string = "encoding";
}
export class SharingError extends OperationError {
  static override readonly code: string = "sharing";
}
export class PlacementError extends SyftError {
  static override readonly code: string = "placement";
}
export class GetNotPermittedError extends SyftError {
  static override readonly code: string = "get_not_permitted";
}
export class RequestDeniedError extends GetNotPermittedError {
  static override readonly code: string = "denied";
}
export class HeldError extends GetNotPermittedError {
  static override readonly code: string = "held";
}
export class RequestFailedError extends SyftError {
  static override readonly code: string = "request_failed";
}
export class PlanError extends SyftError {
  static override readonly code: string = "plan";
}
export class TrainingError extends SyftError {
  static override readonly code: string = "training";
}
export class UpdateError extends TrainingError {
  static override readonly code: string = "update";
}
export class AnalysisError extends SyftError {
  static override readonly code: string = "analysis";
}
export class BudgetError extends SyftError {
  static override readonly code: string = "budget";
}
export class DatasetError extends SyftError {
  static override readonly code: string = "dataset";
}
export class StateError extends SyftError {
  static override readonly code: string = "state";
}
/** The wait for an owner ran out. The request or job is still on the node. */
export class RequestTimeoutError extends SyftError {}

// By name, since a minifier renames classes.
const KINDS = {
  SyftError,
  ProtocolError,
  VersionError,
  SerializationError,
  LimitError,
  QuotaError,
  AuthenticationError,
  NodeConnectionError,
  CertificateError,
  WorkerLostError,
  CancelledError,
  ObjectNotFoundError,
  OperationError,
  OperationIndexError,
  OperatorNotAllowedError,
  ReadOnlyError,
  RangeError,
  EncodingError,
  SharingError,
  PlacementError,
  GetNotPermittedError,
  RequestDeniedError,
  HeldError,
  RequestFailedError,
  PlanError,
  TrainingError,
  UpdateError,
  AnalysisError,
  BudgetError,
  DatasetError,
  StateError,
  RequestTimeoutError,
};
const NAMES = new Map<unknown, string>(Object.entries(KINDS).map(([name, kind]) => [kind, name]));

/** The error for a `Failure`. A code that is not known gives a plain `SyftError`. */
export function errorFor(code: string, text: string): SyftError {
  return new (Object.values(KINDS).find((kind) => kind.code === code) ?? SyftError)(text);
}
