import { Ending, Next } from "../call-slot.js";
import {
  checkMiddleware,
  Exchange,
  type MiddlewareOptions,
  type Protection,
  type Reply,
  SHARING,
  withEarlier,
} from "./exchange.js";
import { Body } from "./last-good.js";

/** As much of Express's request as is used. Connect's and Node's own fit too. */
export interface NodeRequest {
  method?: string | undefined;
  url?: string | undefined;
  originalUrl?: string | undefined;
  headers: Record<string, string | string[] | undefined>;
  socket: { remoteAddress?: string | undefined; destroyed: boolean };
}

/** The same for the response. */
export interface NodeResponse {
  statusCode: number;
  locals?: Record<string, unknown>;
  once(event: "close", listener: () => void): unknown;
  getHeaders(): Record<string, unknown>;
  setHeader(name: string, value: string): unknown;
  removeHeader(name: string): void;
  writeHead(status: number): unknown;
  end(body: string): unknown;
}

type Methods = Record<string, (...parameters: unknown[]) => unknown>;

/** The parts of Node's own request that a stand-in for it may lack. */
interface Incoming {
  app?: { get?(setting: string): unknown };
  auth?: { payload?: unknown; header?: unknown };
  params?: unknown;
  complete?: boolean;
  readableLength: number;
  readableHighWaterMark: number;
  push(...parameters: unknown[]): boolean;
  destroy(): unknown;
}

const TRUST_PROXY =
  "weir: Express has `trust proxy` set, but the rules have no http.trusted_hops, so all the clients of a proxy " +
  "share one allowance; set http.trusted_hops, or give the middleware `ip: (request) => request.ip`";

/** What ends each pipelined request of a connection. They share one listener, since Node warns at the eleventh. */
const pipelined = new WeakMap<object, Set<() => void>>();

const WRITERS = ["writeHead", "write", "end"];

function send(response: NodeResponse, [status, headers, body]: Reply, { writeHead, end } = response): void {
  for (const [name, value] of headers) response.setHeader(name, value);
  writeHead.call(response, status);
  end.call(response, body as string);
}

/** Once Weir has replied in the handler's place, makes the handler's own writes do nothing instead of throwing. */
function mute(response: NodeResponse, onAnswer: () => void): void {
  for (const name of [...WRITERS, "setHeader", "setHeaders", "appendHeader", "removeHeader", "flushHeaders"]) {
    (response as unknown as Methods)[name] = (...parameters) => {
      const callback = parameters.at(-1);
      if (typeof callback === "function") queueMicrotask(callback as () => void);
      onAnswer();
      return name === "write" || response;
    };
  }
  // Express would otherwise meet a late error by closing the connection, and never end the response.
  Object.defineProperty(response, "headersSent", { value: false });
}

/** Calls back when the response is over, or its client has hung up. */
function onClose({ socket }: NodeRequest, response: NodeResponse, callback: () => void): void {
  response.once("close", callback);
  // A response that waits behind another has no socket yet, and Node does not tell it when the connection closes.
  if ((response as { socket?: unknown }).socket !== null) return;
  const callbacks = pipelined.get(socket) ?? new Set();
  if (!pipelined.has(socket)) {
    pipelined.set(socket, callbacks);
    (socket as Partial<NodeResponse>).once?.("close", () => {
      for (const each of callbacks) each();
    });
  }
  callbacks.add(callback);
  response.once("close", () => callbacks.delete(callback));
}

/** Watches a request's body arrive. A `data` listener would take it from the handler, so this wraps `push`. */
function followUpload(exchange: Exchange, request: Incoming): void {
  if (request.complete !== false || !exchange.isTimed) return;
  const { push } = request;
  let hasArrived = false;
  request.push = (...parameters) => {
    hasArrived = parameters[0] === null;
    exchange.restart();
    return push.apply(request, parameters);
  };
  // With a full buffer, it is the client that waits for the handler.
  exchange.isSending = () => !hasArrived && request.readableLength < request.readableHighWaterMark;
}

/** The headers given to `writeHead`: an object, a list of pairs, or a flat list of names and values. */
function pairsOf(headers: object): [string, unknown][] {
  if (!Array.isArray(headers)) return Object.entries(headers);
  if (Array.isArray(headers[0])) return headers;
  return headers.flatMap((name, index) => (index % 2 === 0 ? [[name, headers[index + 1]] as [string, unknown]] : []));
}

/** Sets the RateLimit headers. Any headers among `writeHead`'s parameters would win, so there ours join them. */
function addHeaders(exchange: Exchange, response: NodeResponse, status: number, writeHead: unknown[]): void {
  const last = writeHead.at(-1);
  const given = typeof last === "object" && last !== null ? pairsOf(last) : [];
  const set = response.getHeaders();
  const isNamed = (name: string) => (pair: [string, unknown]) => `${pair[0]}`.toLowerCase() === name;
  const own = (name: string): string | undefined =>
    given
      .filter(isNamed(name))
      .map(([, value]) => value)
      .join() || set[name]?.toString();
  const ours = exchange.headers(status, own);
  if (given.length === 0) {
    for (const [name, value] of ours) response.setHeader(name, value);
  } else if (ours.length > 0) {
    const all = [...given.filter((pair) => !ours.some(([name]) => isNamed(name)(pair))), ...ours];
    const isFlat = Array.isArray(last) && !Array.isArray(last[0]);
    writeHead[writeHead.length - 1] = isFlat ? all.flat() : Array.isArray(last) ? all : Object.fromEntries(all);
  }
}

/** Gathers a response that may be the last good one. The function that it returns takes each later write. */
function record(
  exchange: Exchange,
  response: NodeResponse,
  status: number,
  writeHead: unknown[],
): Methods[string] | undefined {
  const last = writeHead.at(-1);
  const given = typeof last === "object" && last !== null ? pairsOf(last) : [];
  const isReplaced = (name: string): boolean => given.some(([known]) => `${known}`.toLowerCase() === name);
  const first = [...Object.entries(response.getHeaders()).filter(([name]) => !isReplaced(name)), ...given];
  const [, maxBytes] = exchange.recording(status, first);
  if (maxBytes === undefined) return undefined;
  const body = new Body(maxBytes);
  return (method, chunk, encoding) => {
    if (method === "writeHead") return;
    const { Buffer } = globalThis;
    if (typeof chunk === "string")
      body.add(Buffer.from(chunk, typeof encoding === "string" ? (encoding as never) : undefined));
    else if (chunk != null && typeof chunk !== "function") body.add(chunk);
    if (method !== "end" || (response as { headersSent?: boolean }).headersSent === false) return;
    // Earlier middleware, such as a session's, adds headers as the response leaves. Its compression is not in the body here.
    const late = Object.entries(response.getHeaders()).filter(
      ([name, value]) => SHARING.includes(name) && !first.some((pair) => pair[0] === name && pair[1] === value),
    );
    body.keep(exchange.slot.engine, exchange.recording(status, [...first, ...late])[0]);
  };
}

/** Follows an admitted request to its status, and replaces a response that fails or is late. */
function follow(
  exchange: Exchange,
  request: NodeRequest,
  response: NodeResponse,
  controller: AbortController,
  onTimeout: () => void,
): void {
  const methods = response as unknown as Methods;
  const originals = Object.fromEntries(WRITERS.map((name) => [name, methods[name]])) as Methods;
  const earlierHeaders = response.getHeaders();
  exchange.earlier = earlierHeaders;
  let hasStatus = false;
  let recorder: Methods[string] | undefined;

  const replace = (reply: Reply): void => {
    for (const name in response.getHeaders()) response.removeHeader(name);
    for (const name in earlierHeaders) response.setHeader(name, earlierHeaders[name] as string);
    send(response, reply, originals as unknown as NodeResponse);
    mute(response, () => exchange.slot.end(Ending.Ignored));
    // Later middleware may have wrapped our methods and still call them, so those must be muted too.
    for (const name of WRITERS) originals[name] = methods[name] as Methods[string];
  };

  for (const name of WRITERS) {
    methods[name] = (...parameters) => {
      if (!hasStatus) {
        hasStatus = true;
        // An error handler may answer a broken upload before the response hears that its client has gone.
        if (request.socket.destroyed) exchange.close();
        const isHead = name === "writeHead";
        const status = isHead ? Number(parameters[0]) : response.statusCode;
        const fallback = exchange.respond(status);
        if (exchange.mayKeep) recorder = record(exchange, response, status, isHead ? parameters : []);
        if (fallback) replace(fallback);
        else if (!(response as { headersSent?: boolean }).headersSent)
          addHeaders(exchange, response, status, isHead ? parameters : []);
      }
      // An `end` may write its last chunk through `write`, and it is recorded only once.
      const ours = recorder;
      recorder = undefined;
      try {
        const result = originals[name]?.apply(response, parameters);
        ours?.(name, ...parameters);
        return result;
      } finally {
        if (name !== "end") recorder = ours ?? recorder;
      }
    };
  }
  followUpload(exchange, request as unknown as Incoming);
  exchange.slot.watch((reason) => {
    if (exchange.slot.next === Next.Done) return;
    hasStatus = true;
    onTimeout();
    // Once it has answered, Node would let a stalled upload keep its connection, and the handler wait for it.
    if (exchange.isSending()) response.once("close", () => (request as unknown as Incoming).destroy());
    replace(exchange.timeOut());
    controller.abort(reason);
  });
}

/**
 * Middleware for Express. A request holds its slots until its response is over, and `response.locals.signal` is
 * aborted if it times out or its client hangs up.
 */
export function expressMiddleware<Request extends NodeRequest = NodeRequest>(
  protection: Protection,
  options: MiddlewareOptions<[Request]> = {},
): (request: Request, response: NodeResponse, next: (error?: unknown) => void) => void {
  checkMiddleware(protection, options);
  const { ip = (request) => request.socket.remoteAddress, key, keys, claims } = options;
  let mayWarn = !options.ip;

  return (request, response, next) => {
    if (request.socket.destroyed) return;
    const controller = new AbortController();
    const header = (name: string): string | undefined =>
      Object.hasOwn(request.headers, name) ? request.headers[name]?.toString() : undefined;
    // express-jwt leaves the claims in `auth`, and express-oauth2-jwt-bearer leaves the token's parts there.
    const { auth, params } = request as Partial<Incoming>;
    const parts = {
      method: request.method ?? "",
      authority: header(":authority") ?? header("host"),
      path: request.originalUrl ?? request.url ?? "",
      ip: ip(request),
      key: key?.(request),
      keys: keys?.(request),
      claims: claims ? claims(request) : auth?.header && auth.payload ? auth.payload : auth,
      params,
      header,
      headers: () => Object.entries(request.headers),
    };
    if (Exchange.isAdmitted(request, protection, parts)) return next();
    let usesAddress = false;
    const exchange = new Exchange(protection, parts, controller.signal, (option) => {
      usesAddress ||= option === "ip";
      return option === "key" && !key;
    });
    exchange.attachTo(request);
    const { slot } = exchange;
    if (mayWarn && usesAddress && (request as Partial<Incoming>).app?.get?.("trust proxy")) {
      mayWarn = false;
      if (!protection.engine.native.trusts_hops()) console.warn(TRUST_PROXY);
    }

    let hasTimedOut = false;
    onClose(request, response, () => {
      // A handler that has timed out is still at work, and keeps its slots until it answers.
      if (hasTimedOut) return;
      exchange.close(Boolean((response as { errored?: unknown }).errored));
      if (!(response as { writableEnded?: boolean }).writableEnded) controller.abort();
    });

    const proceed = (): void => {
      if (slot.next === Next.Done) return;
      if (slot.isAdmitted) {
        if (response.locals) response.locals.signal = withEarlier(response.locals.signal, controller.signal);
        follow(exchange, request, response, controller, () => {
          hasTimedOut = true;
        });
        next();
      } else {
        send(response, exchange.refuse());
      }
    };
    if (slot.next !== Next.Wait) proceed();
    else
      slot
        .wait()
        .then(proceed)
        .catch((error) => controller.signal.aborted || next(error));
  };
}
