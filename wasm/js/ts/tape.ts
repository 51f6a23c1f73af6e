// Rules as a flat list of values, which wasm can read without running any of the user's code.

import { isPlain } from "./check.js";
import { make_room } from "./native.js";

/** As in `src/tape.rs`. */
enum Kind {
  Nothing,
  Flag,
  Number,
  Text,
  List,
  Mapping,
  /** What JSON cannot hold. The loader says what it expected there. */
  Other,
}

/** As for a file: 4 MiB. */
const MAX_SIZE = 4 << 20;
const STRINGS = /"([^"\\]*(?:\\.[^"\\]*)*")(\s*:)?/g;

export interface Tape {
  next(): number | string | undefined;
}

/** With `areNumbered`, each name begins with a number and a colon, which are not part of it. */
export function tapeOf(rules: unknown, areNumbered = false): Tape {
  const tape: (number | string)[] = [];
  let size = 0;
  const write = (value: unknown, path: string, depth: number): void => {
    size += 1 + (typeof value === "string" ? value.length : 0);
    if (size > MAX_SIZE) throw new RangeError("a rule file can be at most 4 MiB");
    if (depth > 12) throw new TypeError(`${path}: no setting is nested this deeply`);

    if (value == null) tape.push(Kind.Nothing);
    else if (typeof value === "boolean") tape.push(Kind.Flag, Number(value));
    else if (typeof value === "number") tape.push(Kind.Number, value);
    else if (typeof value === "string") tape.push(Kind.Text, value);
    else if (Array.isArray(value)) {
      tape.push(Kind.List, value.length);
      for (let index = 0; index < value.length; index++) write(value[index], `${path}[${index}]`, depth + 1);
    } else if (!isPlain(value)) {
      tape.push(Kind.Other);
    } else {
      const entries = Object.entries(value).filter(([, part]) => part !== undefined);
      tape.push(Kind.Mapping, entries.length);
      for (const [spelt, part] of entries) {
        const name = areNumbered ? spelt.slice(spelt.indexOf(":") + 1) : spelt;
        write(name, path, depth);
        write(part, path ? `${path}.${name}` : name, depth + 1);
      }
    }
  };
  write(rules, "", 0);
  make_room(size * 128);
  let position = 0;
  return { next: () => tape[position++] };
}

export function tapeOfJson(file: string): Tape {
  if (file.length > MAX_SIZE) throw new RangeError("a rule file can be at most 4 MiB");
  const json = file.replace(/^\uFEFF/, "");
  // For its SyntaxError, with the true position.
  JSON.parse(json);
  // Of two entries with one name, the parser would quietly keep the last. Numbered, both reach the loader.
  let count = 0;
  const numbered = json.replace(STRINGS, (all, rest, colon) => (colon ? `"${count++}:${rest}:` : all));
  return tapeOf(JSON.parse(numbered), true);
}
