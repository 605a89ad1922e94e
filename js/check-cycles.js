// Fails if modules import each other in a circle. Imports of types count too.

import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

import ts from "typescript";

const checked = new Set();

function visit(file, path) {
  if (path.includes(file)) {
    console.error(`import cycle: ${[...path.slice(path.indexOf(file)), file].join(" -> ")}`);
    process.exitCode = 1;
  } else if (!checked.has(file)) {
    checked.add(file);
    for (const { fileName } of ts.preProcessFile(readFileSync(file, "utf8")).importedFiles) {
      if (fileName.startsWith(".")) visit(join(dirname(file), fileName), [...path, file]);
    }
  }
}

for (const folder of ["src", "console"]) {
  for (const name of readdirSync(folder, { recursive: true })) if (/\.tsx?$/.test(name)) visit(join(folder, name), []);
}
