// Polls the server and draws what it says. Clients choose some of that text, so it is only ever set as text.

import { SPAN_MS, compact, plot } from "./plot.js";

const POLL_MS = 1000;
const ADVICE_MS = 30_000;
const TIMEOUT_MS = 5000;
// The stages and the threads are averaged over this many polls.
const SMOOTHING = 5;

const ROLE_TINTS = {
  leader: "green", standalone: "green", follower: "blue", observer: "blue", voter: "grey",
  syncing: "amber", refilling: "amber", "read-only": "amber",
};
const RATES = [
  { key: "reads", label: "reads", tint: "blue" },
  { key: "writes", label: "writes", tint: "amber" },
];
const LATENCIES = [
  { key: "readMean", label: "read", tint: "blue" },
  { key: "writeMean", label: "write", tint: "amber" },
  { key: "writeTail", label: "write p99", tint: "red" },
];

let polls = [];
let points = [];

const byId = (id) => document.getElementById(id);
const fill = (id, ...children) => byId(id).replaceChildren(...children);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
const note = (text) => element("span", "note", text);
const badge = (role) => element("span", `badge ${ROLE_TINTS[role] ?? "red"}`, role);
const notice = (tint, topic, text) => element("li", tint, element("b", "", topic), text);
const whole = (number) => number?.toLocaleString("en") ?? "–";

// Invisible characters could disguise a path, or turn the text around it backwards.
const visible = (text) => text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

function inUnits(number, units) {
  if (number === null) return "–";
  const [size, name] = units.findLast(([size]) => number >= size) ?? units[0];
  return `${Number((number / size).toPrecision(3))} ${name}`;
}

const bytes = (number) => inUnits(number, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
const micros = (number) => inUnits(number, [[1, "µs"], [1e3, "ms"], [1e6, "s"]]);
const age = (ms) => inUnits(ms, [[1e3, "s"], [6e4, "min"], [3.6e6, "h"], [8.64e7, "days"]]);

const mean = (now, then) => (now.count > then.count ? (now.sum - then.sum) / (now.count - then.count) : null);

function tail(now, then, bounds) {
  const count = now.count - then.count;
  if (count === 0) return null;
  return bounds.find((_, index) => now.upTo[index] - then.upTo[index] >= 0.99 * count) ?? bounds.at(-1);
}

function remember(now) {
  const last = polls.at(-1);
  if (last && now.uptime < last.uptime) points = [];
  const isReset = last && (now.reads.count < last.reads.count || now.writes.count < last.writes.count);
  if (!last || isReset || now.uptime <= last.uptime) {
    polls = [now];
    return;
  }
  const seconds = (now.uptime - last.uptime) / 1000;
  polls = [...polls.slice(-SMOOTHING), now];
  points = points.filter((point) => now.uptime - point.time <= SPAN_MS);
  points.push({
    time: now.uptime,
    reads: (now.reads.count - last.reads.count) / seconds,
    writes: (now.writes.count - last.writes.count) / seconds,
    readMean: mean(now.reads, last.reads),
    writeMean: mean(now.writes, last.writes),
    writeTail: tail(now.writes, last.writes, now.latencyBounds),
  });
}

function drawMeters(id, tint, items, format, full = Math.max(...items.map((item) => item.value ?? 0))) {
  const meter = ({ name, note: detail, value }) => {
    const bar = element("div", "");
    bar.style.width = `${Math.min(100, (100 * value) / full || 0)}%`;
    const label = element("bdi", "", visible(name), detail ? note(` ${detail}`) : "");
    label.title = label.textContent;
    return row(label, element("div", `track ${tint}`, bar), format(value));
  };
  fill(id, ...(items.length ? items.map(meter) : [element("tr", "", element("td", "note", "No requests lately."))]));
}

function drawPlot(id, lines) {
  plot(byId(id), points, lines);
  const entry = ({ key, label, tint }) => element("span", tint, `${label} ${compact(points.at(-1)?.[key] ?? null)}`);
  fill(`${id}-legend`, ...lines.map(entry));
}

function drawMembers({ members, id, role }) {
  const lag = ({ lag, owingMs }) =>
    lag === null ? "" : `lag ${compact(lag)}${owingMs >= 1000 ? `, ${age(owingMs)}` : ""}`;
  const name = (member) => element(member.id === id ? "b" : "span", "", member.id);
  fill("members", ...members.map((member) => row(name(member), member.address, badge(member.role), lag(member))));
  const hint = role === "leader" ? "Lag is in transactions." : "The leader's page shows each member's lag.";
  fill("members-note", members.length ? hint : "This server stands alone.");
}

function draw(now, then) {
  const name = now.id === null ? now.host : `server ${now.id} on ${now.host}`;
  document.title = `${name}: ${now.role}`;
  fill("role", badge(now.role));
  fill("identity", `${name} · version ${now.version} · up ${age(now.uptime)}`);
  fill("alarms", ...now.alarms.map(({ topic, text }) => notice("red", topic, text)));
  const totals = {
    Znodes: whole(now.znodes), Data: bytes(now.dataBytes), Sessions: whole(now.sessions),
    Connections: whole(now.connections), Watches: whole(now.watches), Outstanding: whole(now.outstanding),
    Zxid: now.zxid,
  };
  const total = ([label, value]) => element("div", "", element("dt", "", label), element("dd", "", value));
  fill("totals", ...Object.entries(totals).map(total));
  drawPlot("rate", RATES);
  drawPlot("latency", LATENCIES);
  drawMembers(now);

  const batch = mean(now.batches, then.batches);
  fill("batch", batch === null ? "no writes lately" : `${compact(batch)} in a batch`);
  const stages = now.stages.map((stage, index) => ({ name: stage.name, value: mean(stage, then.stages[index]) }));
  drawMeters("stages", "amber", stages, micros);
  const threads = now.threads.map(({ name, cpu, connections }, index) => ({
    name,
    note: connections === undefined ? "" : `· ${whole(connections)} connected`,
    value: (1000 * (cpu - then.threads[index].cpu)) / (now.uptime - then.uptime) || 0,
  }));
  drawMeters("threads", "green", threads, (share) => `${Math.round(100 * share)}%`, 1);
  const mayList = now.clients !== null;
  byId("withheld").hidden = mayList;
  for (const section of document.querySelectorAll(".listing")) section.hidden = !mayList;
  for (const id of ["clients", "subtrees"]) {
    drawMeters(id, "blue", (now[id] ?? []).map((item) => ({ ...item, value: item.rate })), compact);
  }
}

function drawAdvice(findings) {
  const finding = ({ level, topic, text }) => notice(level === "problem" ? "red" : "amber", topic, text);
  fill("advice", ...(findings.length ? findings.map(finding) : [notice("green", "none", "Nothing to change.")]));
}

async function follow(path, pauseMs, show) {
  for (;;) {
    const answer = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) })
      .then((response) => response.json())
      .catch(() => undefined);
    show(answer);
    await new Promise((resolve) => setTimeout(resolve, answer === undefined ? POLL_MS : pauseMs));
  }
}

follow("status/advice", ADVICE_MS, (findings) => findings && drawAdvice(findings));
follow("status/figures", POLL_MS, (now) => {
  document.body.classList.toggle("stale", !now);
  if (!now) return fill("alarms", notice("red", "no answer", "The server cannot be reached, so these figures are old."));
  remember(now);
  draw(now, polls[0]);
});
