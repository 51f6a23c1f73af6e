// Bad input is refused here or by the rule loader, with a TypeError or a RangeError that names the option.

export function checkType(name: string, value: unknown, type: "string" | "number" | "function"): void {
  if (typeof value !== type) throw new TypeError(`${name}: expected a ${type}`);
}

export function checkCount(name: string, value: unknown, least = 0): number {
  checkType(name, value, "number");
  if ((value as number) >>> 0 === value && (value as number) >= least) return value as number;
  throw new RangeError(`${name}: expected a whole number from ${least} to 4294967295`);
}

/** Returns the word's position. */
export function checkChoice(name: string, word: unknown, words: readonly string[]): number {
  checkType(name, word, "string");
  const position = words.indexOf(word as string);
  if (position < 0) throw new RangeError(`${name}: expected one of: ${words.join(" ")}`);
  return position;
}

/** A Map, a Date or a promise has no enumerable properties, so it would be mistaken for empty options. */
export function isPlain(value: unknown): value is object {
  return Object.prototype.toString.call(value) === "[object Object]";
}

export function checkObject(name: string, value: unknown): void {
  if (!isPlain(value)) throw new TypeError(`${name}: expected a plain object`);
}

export function checkNames(options: object, known: readonly string[], parent = "options"): void {
  checkObject(parent, options);
  for (const name in options) {
    if (!known.includes(name)) throw new TypeError(`${name}: unknown option; there are ${known.join(", ")}`);
  }
}
