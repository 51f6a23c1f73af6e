import { Ending, Next } from "../flight.js";
import {
  checkMiddleware,
  Exchange,
  type MiddlewareOptions,
  type Protection,
  type Reply,
  withEarlier,
} from "./exchange.js";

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

const WRITERS = ["writeHead", "write", "end"];

function send(response: NodeResponse, [status, headers, body]: Reply, { writeHead, end } = response): void {
  for (const [name, value] of headers) response.setHeader(name, value);
  writeHead.call(response, status);
  end.call(response, body);
}

/** Lets a handler give a response that has been sent for it, to no effect and with no error. */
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

/** Follows an admitted request to its status, and replaces a response that fails or is late. */
function follow(exchange: Exchange, response: NodeResponse, controller: AbortController, onTimeout: () => void): void {
  const methods = response as unknown as Methods;
  const originals = Object.fromEntries(WRITERS.map((name) => [name, methods[name]])) as Methods;
  const earlierHeaders = response.getHeaders();
  let hasStatus = false;

  const replace = (reply: Reply): void => {
    for (const name in response.getHeaders()) response.removeHeader(name);
    for (const name in earlierHeaders) response.setHeader(name, earlierHeaders[name] as string);
    send(response, reply, originals as unknown as NodeResponse);
    mute(response, () => exchange.flight.end(Ending.Ignored));
    // For the middleware that has wrapped our methods, and so calls them still.
    for (const name of WRITERS) originals[name] = methods[name] as Methods[string];
  };

  for (const name of WRITERS) {
    methods[name] = (...parameters) => {
      if (!hasStatus) {
        hasStatus = true;
        const fallback = exchange.respond(name === "writeHead" ? Number(parameters[0]) : response.statusCode);
        if (fallback) replace(fallback);
      }
      return originals[name]?.apply(response, parameters);
    };
  }
  for (const [name, value] of exchange.headers()) response.setHeader(name, value);
  exchange.flight.watch((reason) => {
    if (exchange.flight.next === Next.Done) return;
    hasStatus = true;
    onTimeout();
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
  const { ip = (request) => request.socket.remoteAddress, key } = options;

  return (request, response, next) => {
    if (request.socket.destroyed) return;
    const controller = new AbortController();
    const header = (name: string): string | undefined =>
      Object.hasOwn(request.headers, name) ? request.headers[name]?.toString() : undefined;
    const parts = {
      method: request.method ?? "",
      authority: header(":authority") ?? header("host"),
      path: request.originalUrl ?? request.url ?? "",
      ip: ip(request),
      key: key?.(request),
      header,
    };
    const exchange = new Exchange(protection, parts, controller.signal, (option) => option === "key" && !key);
    const { flight } = exchange;

    let hasTimedOut = false;
    response.once("close", () => {
      // A handler that has timed out is still at work, and keeps its slots until it answers.
      if (hasTimedOut) return;
      if (flight.next !== Next.Wait) flight.end(Ending.Cancelled);
      if (!(response as { writableEnded?: boolean }).writableEnded) controller.abort();
    });

    const proceed = (): void => {
      if (flight.next === Next.Done) return;
      if (flight.isAdmitted) {
        if (response.locals) response.locals.signal = withEarlier(response.locals.signal, controller.signal);
        follow(exchange, response, controller, () => {
          hasTimedOut = true;
        });
        next();
      } else {
        send(response, exchange.refuse());
      }
    };
    if (flight.next !== Next.Wait) proceed();
    else
      flight
        .wait()
        .then(proceed)
        .catch((error) => controller.signal.aborted || next(error));
  };
}
