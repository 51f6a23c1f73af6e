import { start } from "../native.js";

const response = await fetch(new URL("./weir.wasm", import.meta.url));
start(await WebAssembly.compile(await response.arrayBuffer()));

export * from "../index.js";
