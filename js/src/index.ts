export { Connection, type ConnectionOptions } from "./connection.ts";
export * from "./errors.ts";
export { raw } from "./wire/fields.ts";
export { type CodecName, deserialize, serialize } from "./wire/index.ts";
export { type DType, Tensor, tensor } from "./wire/tensors.ts";
export { Float, float, type Tree } from "./wire/tree.ts";
export { OrderedDict, plain } from "./wire/values.ts";
