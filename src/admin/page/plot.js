// A line plot of the last two minutes.

export const SPAN_MS = 120_000;
const SHORTEST_SPAN_MS = 30_000;
// Points further apart are not joined, since the page knows nothing of the time between.
const GAP_MS = 4000;
const MARGIN = { left: 52, right: 4, top: 8, bottom: 20 };

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= number);
}

// Each point has a `time`, and the `of` of each line gives a number or null for it.
export function plot(svg, points, lines, format) {
  const { width, height } = svg.getBoundingClientRect();
  const now = points.at(-1)?.time ?? 0;
  const covered = now - (points[0]?.time ?? 0);
  const span = Math.min(SPAN_MS, Math.max(1, Math.ceil(covered / SHORTEST_SPAN_MS)) * SHORTEST_SPAN_MS);
  const top = roundUp(Math.max(1, ...points.flatMap((point) => lines.map(({ of }) => of(point) ?? 0))));
  const x = (age) => width - MARGIN.right - (age / span) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => height - MARGIN.bottom - (value / top) * (height - MARGIN.top - MARGIN.bottom);

  const grid = [0, top / 4, top / 2, (3 * top) / 4, top].flatMap((value) => [
    shape("line", { x1: x(span), x2: x(0), y1: y(value), y2: y(value) }),
    shape("text", { x: x(span) - 6, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  const ages = [[span, "start"], [span / 2, "middle"], [0, "end"]].map(([age, anchor]) =>
    shape("text", { x: x(age), y: height - 3, "text-anchor": anchor }, age ? `${age / 1000} s ago` : "now"),
  );
  const traces = lines.toReversed().map(({ of, tint }) => {
    const step = (point, index) => {
      if (of(point) === null) return "";
      const before = points[index - 1];
      const isJoined = before && of(before) !== null && point.time - before.time < GAP_MS;
      return `${isJoined ? "L" : "M"}${x(now - point.time)},${y(of(point))}h0`;
    };
    return shape("path", { class: `trace ${tint}`, d: points.map(step).join("") });
  });
  svg.replaceChildren(...grid, ...ages, ...traces);
}
