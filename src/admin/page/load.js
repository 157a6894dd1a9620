// The ensemble's totals, and the plots of its requests and their latency.

import { byId, element, fill } from "./dom.js";
import { SPAN_MS, plot } from "./plot.js";
import { bytes, compact, micros, whole } from "./units.js";

const KINDS = { reads: "blue", writes: "amber", multis: "violet", syncs: "green", pings: "grey", connects: "red" };
const RATES = Object.entries(KINDS).map(([label, tint]) => ({ label, tint, of: (load) => load.kinds[label] }));
const LATENCIES = [
  { label: "read p50", tint: "blue", of: (load) => load.read_latency.p50_us },
  { label: "read p99", tint: "violet", of: (load) => load.read_latency.p99_us },
  { label: "write p50", tint: "amber", of: (load) => load.write_latency.p50_us },
  { label: "write p99", tint: "red", of: (load) => load.write_latency.p99_us },
];

let points = [];

function drawPlot(id, lines, format) {
  plot(byId(id), points, lines, format);
  const entry = ({ label, tint, of }) => element("span", { class: tint }, `${label} ${format(of(points.at(-1)))}`);
  fill(`${id}-legend`, ...lines.map(entry));
}

function drawTotals({ znodes, data_bytes, sessions, ensemble }) {
  const sum = (key) => ensemble.members.reduce((total, { report }) => total + (report?.[key] ?? 0), 0);
  const totals = {
    Znodes: whole(znodes),
    Data: bytes(data_bytes),
    Sessions: whole(sessions),
    Connections: whole(sum("connections")),
    Watches: whole(sum("watches")),
    Outstanding: whole(sum("outstanding")),
  };
  const total = ([label, value]) => element("div", {}, element("dt", {}, label), element("dd", {}, value));
  fill("totals", ...Object.entries(totals).map(total));
}

export function drawLoad(figures) {
  const { load } = figures.ensemble;
  const time = performance.now();
  points = [...points.filter((point) => time - point.time <= SPAN_MS), { ...load, time }];
  const slowest = Math.max(load.read_latency.max_us, load.write_latency.max_us) || null;
  drawTotals(figures);
  drawPlot("rate", RATES, compact);
  drawPlot("latency", LATENCIES, micros);
  fill("slowest", `slowest ${micros(slowest)}`);
}
