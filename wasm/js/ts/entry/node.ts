// Built as CommonJS. The ES module re-exports it, so a program that uses both has one instance and one RefusedError.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { start } from "../native.js";

start(new WebAssembly.Module(readFileSync(join(__dirname, "weir.wasm"))));

export * from "../index.js";
