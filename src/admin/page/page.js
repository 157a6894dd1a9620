// Polls the server, and has each part of the page drawn.

import { fill, notice } from "./dom.js";
import { drawHealth, drawStale } from "./health.js";
import { drawLoad } from "./load.js";
import { drawMembers } from "./members.js";
import { poll } from "./poll.js";
import { drawTimes } from "./stages.js";
import { drawTraffic } from "./traffic.js";

const FIGURES_MS = 1000;
const ADVICE_MS = 30_000;

function draw(figures) {
  drawMembers(figures.ensemble);
  drawLoad(figures);
  drawTimes(figures);
  drawTraffic(figures.ensemble);
  drawHealth(figures.ensemble);
}

function drawAdvice(findings) {
  const finding = ({ level, topic, text }) => notice(level === "problem" ? "red" : "amber", topic, text, topic);
  fill("advice", ...(findings?.length ? findings.map(finding) : [notice("green", "none", "Nothing to change.", "none")]));
}

poll("status/figures", FIGURES_MS, { isValid: (answer) => answer?.ensemble, show: draw, onFailure: drawStale });
poll("status/advice", ADVICE_MS, { isValid: (answer) => answer === null || Array.isArray(answer), show: drawAdvice });
