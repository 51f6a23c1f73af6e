// Statistics, as objects and as Prometheus text.

import type { Stats } from "./types.js";

/** As `weir-rules` writes them. */
type Raw = Omit<Stats, "inFlight" | "concurrencyLimit" | "openKeys" | "wouldRefuse" | "limits" | "latency"> & {
  in_flight: number;
  concurrency_limit?: number;
  open_keys?: number;
  limits: Record<string, { refused: number; would_refuse: number }>;
  would_refuse: Stats["wouldRefuse"];
  latency_sum_us: number;
  latency: number[];
};

export function readStats(json: string): Record<string, Stats> {
  const read = ({
    in_flight,
    concurrency_limit,
    open_keys,
    limits,
    would_refuse,
    latency_sum_us,
    latency,
    breaker,
    ...rest
  }: Raw): Stats => ({
    ...rest,
    inFlight: in_flight,
    ...(concurrency_limit !== undefined && { concurrencyLimit: concurrency_limit }),
    ...(open_keys !== undefined && { openKeys: open_keys }),
    wouldRefuse: would_refuse,
    limits: Object.fromEntries(
      Object.entries(limits).map(([name, counts]) => [
        name,
        { refused: counts.refused, wouldRefuse: counts.would_refuse },
      ]),
    ),
    latency: {
      sumMs: latency_sum_us / 1e3,
      buckets: latency.map((count, power) => ({
        upToMs: power === latency.length - 1 ? Infinity : 2 ** power / 1e3,
        count,
      })),
    },
    breaker,
  });
  const resources = Object.entries(JSON.parse(json) as Record<string, Raw>);
  return Object.fromEntries(resources.map(([name, raw]) => [name, read(raw)]));
}

/** A metric's suffix, its labels besides the resource, and its value. */
type Sample = [string, string, number];

const escaped = (label: string): string => label.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n");
const byLimit = ({ limits }: Stats, count: "refused" | "wouldRefuse"): Sample[] =>
  Object.entries(limits).map(([name, counts]) => ["", `,limit="${escaped(name)}"`, counts[count]]);
const plain = (value: number): Sample[] => [["", "", value]];
const labelled = (label: string, counts: Record<string, number>): Sample[] =>
  Object.entries(counts).map(([name, count]) => ["", `,${label}="${name}"`, count]);

function histogram({ latency }: Stats): Sample[] {
  let total = 0;
  const buckets = latency.buckets.map(({ upToMs, count }): Sample => {
    total += count;
    return ["_bucket", `,le="${upToMs === Infinity ? "+Inf" : Math.round(upToMs * 1e3) / 1e6}"`, total];
  });
  return [...buckets, ["_sum", "", latency.sumMs / 1e3], ["_count", "", total]];
}

/** A metric's type, and how it is read. */
type Metric = [string, (stats: Stats) => Sample[]];

/** The numbers that can fall, by their names in `Stats`. Any other is a counter. */
const GAUGES: Record<string, string> = {
  inFlight: "in_flight",
  concurrencyLimit: "concurrency_limit",
  openKeys: "open_keys",
};

function numbers(all: Stats[]): Record<string, Metric> {
  const fields = all.flatMap((stats) => Object.keys(stats).filter((field) => numberAt(stats, field).length > 0));
  const metric = (field: string): [string, Metric] => [
    GAUGES[field] ?? `${field}_total`,
    [field in GAUGES ? "gauge" : "counter", (stats) => numberAt(stats, field)],
  ];
  return Object.fromEntries(fields.map(metric));
}

function numberAt(stats: Stats, field: string): Sample[] {
  const value = stats[field as keyof Stats];
  return typeof value === "number" ? plain(value) : [];
}

const OTHERS: Record<string, Metric> = {
  refused_total: ["counter", (stats) => labelled("reason", stats.refused)],
  would_refuse_total: ["counter", (stats) => labelled("reason", stats.wouldRefuse)],
  limit_refused_total: ["counter", (stats) => byLimit(stats, "refused")],
  limit_would_refuse_total: ["counter", (stats) => byLimit(stats, "wouldRefuse")],
  fallbacks_total: ["counter", (stats) => labelled("cause", stats.fallbacks)],
  breaker_state: ["gauge", ({ breaker }) => (breaker ? plain(["closed", "open", "half_open"].indexOf(breaker)) : [])],
  latency_seconds: ["histogram", histogram],
};

export function prometheusText(resources: Record<string, Stats>): string {
  let text = "";
  for (const [metric, [type, samples]] of Object.entries({ ...numbers(Object.values(resources)), ...OTHERS })) {
    text += `# TYPE weir_${metric} ${type}\n`;
    for (const [name, stats] of Object.entries(resources)) {
      const resource = escaped(name);
      for (const [suffix, labels, value] of samples(stats)) {
        text += `weir_${metric}${suffix}{resource="${resource}"${labels}} ${value}\n`;
      }
    }
  }
  return text;
}
