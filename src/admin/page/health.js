// The top of the page: which server this is, and whether the ensemble is healthy, or the figures are old.

import { byId, fill, notice } from "./dom.js";
import { badge } from "./members.js";
import { age } from "./units.js";

const VERDICTS = {
  healthy: ["green", "Healthy"],
  unknown: ["grey", "Partly known"],
  degraded: ["amber", "Degraded"],
  unavailable: ["red", "Unavailable"],
};

let name = "ringkeeper";
let lastAnswerAt = null;

function drawVerdict([tint, word], summary, problems) {
  document.title = `${word} · ${name}`;
  byId("health").className = tint;
  fill("verdict", word);
  fill("summary", summary);
  fill("alarms", ...problems.map(({ member, topic, text }) => notice(tint, topic, text, `${member} ${topic}`)));
}

export function drawHealth({ id, health, summary, problems, members }) {
  const { role, address, report } = members.find((member) => member.id === id);
  name = address === null ? report.host : `server ${id} on ${report.host}`;
  lastAnswerAt = new Date();
  document.body.classList.remove("stale");
  fill("role", badge(role));
  fill("identity", `${name} · version ${report.version}`);
  drawVerdict(VERDICTS[health], summary, problems);
}

export function drawStale(cause) {
  const since = lastAnswerAt
    ? `Nothing below has changed since ${lastAnswerAt.toLocaleTimeString()}, ${age(new Date() - lastAnswerAt)} ago.`
    : "No figures have come yet.";
  document.body.classList.add("stale");
  drawVerdict(["red", "Stale"], `${since} ${cause} The page keeps trying.`, []);
}
