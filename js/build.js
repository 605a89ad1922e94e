// Builds dist/syftnode.js, one ES module for browsers and Node, or the file that is named on the command line.

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const notice = readFileSync(here("node_modules/@msgpack/msgpack/LICENSE"), "utf8");

await build({
  absWorkingDir: here("."),
  entryPoints: ["src/index.ts"],
  outfile: process.argv[2] ?? "dist/syftnode.js",
  bundle: true,
  format: "esm",
  target: "es2022",
  footer: { js: `/*! Includes @msgpack/msgpack:\n${notice}*/` },
  logLevel: "warning",
});
