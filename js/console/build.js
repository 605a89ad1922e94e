// Builds the console into the Python package, or into the folder that is given.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const licence = (name) => `${name}:\n\n${readFileSync(here(`../node_modules/${name}/LICENSE`), "utf8").trim()}`;
const notice = [
  "Built from js/console by `make console`. It includes:",
  ...["preact", "@msgpack/msgpack"].map(licence),
];

await build({
  absWorkingDir: here("."),
  entryPoints: [{ in: "main.tsx", out: "console" }, "styles/console.css", "index.html", "icon.svg"],
  entryNames: "[name]",
  loader: { ".html": "copy", ".svg": "copy" },
  outdir: process.argv[2] ? resolve(process.argv[2]) : here("../../syftnode/node/console/static"),
  bundle: true,
  minify: true,
  lineLimit: 200,
  format: "esm",
  target: "es2022",
  banner: { js: `/*\n${notice.join("\n\n")}\n*/` },
  logLevel: "warning",
});
