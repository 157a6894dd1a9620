// Where this server spends its time, and where the ensemble's oldest open write is held.

import { element, fill, note } from "./dom.js";
import { compact, micros, percent, whole } from "./units.js";

// Means are taken over this many polls.
const SMOOTHING = 5;
// A write that has been open for less is on its way, and no stage is blamed.
const HELD_US = 250_000;

let polls = [];

const mean = (now, then) => (now.count > then.count ? (now.sum - then.sum) / (now.count - then.count) : null);

function drawMeters(id, items, format, full) {
  const meter = ({ name, detail, value, tint }) => {
    const bar = element("progress", { class: tint, value: value / full || 0, "aria-hidden": true });
    const cells = [[element("bdi", {}, name), detail ? note(` ${detail}`) : ""], [bar], [format(value)]];
    return element("tr", { "data-key": name }, ...cells.map((content) => element("td", {}, ...content)));
  };
  fill(id, ...items.map(meter));
}

function drawStages(now, then) {
  const open = now.ensemble.open_write;
  const isHeld = open !== null && open.age_us >= HELD_US;
  const stages = now.stages.map((stage, index) => ({ name: stage.name, value: mean(stage, then.stages[index]), tint: "blue" }));
  if (isHeld) {
    // Finished writes are not timed in every stage that can hold one.
    const index = stages.findIndex(({ name }) => name === open.stage);
    const held = { name: open.stage, detail: "still open", value: open.age_us, tint: "red" };
    stages.splice(Math.max(index, 0), index < 0 ? 0 : 1, held);
  }
  drawMeters("stages", stages, micros, Math.max(...stages.map(({ value }) => value)));
  const idle = `No write is open${now.ensemble.members.every(({ report }) => report) ? "" : " on the members that answer"}.`;
  fill("open-write", isHeld ? element("span", { class: "warning red" }, open.text) : note(open?.text ?? idle));
  const batch = mean(now.batches, then.batches);
  fill("batch", `means on this server${batch === null ? "" : `, ${compact(batch)} in a batch`}`);
}

function drawThreads(now, then) {
  const threads = now.threads.map(({ name, cpu, connections }, index) => ({
    name,
    detail: connections === undefined ? "" : `· ${whole(connections)} connected`,
    value: (1000 * (cpu - then.threads[index].cpu)) / (now.uptime_ms - then.uptime_ms) || 0,
    tint: "green",
  }));
  drawMeters("threads", threads, percent, 1);
}

export function drawTimes(now) {
  const isSameRun = (then) =>
    then.threads.length === now.threads.length && then.uptime_ms < now.uptime_ms && then.batches.count <= now.batches.count;
  polls = [...polls.filter(isSameRun).slice(-SMOOTHING), now];
  drawStages(now, polls[0]);
  drawThreads(now, polls[0]);
}
