// Numbers as one reads them. A figure that is not known is a dash.

const compactly = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const orDash = (format) => (number) => (number === null || number === undefined ? "–" : format(number));

const inUnits = (...units) =>
  orDash((number) => {
    const rounded = Number(number.toPrecision(3));
    const [size, name] = units.findLast(([size]) => rounded >= size) ?? units[0];
    return `${Number((number / size).toPrecision(3))} ${name}`;
  });

export const whole = orDash((number) => number.toLocaleString("en"));
export const compact = orDash((number) => compactly.format(number));
export const percent = orDash((share) => `${Math.round(100 * share)}%`);
export const bytes = inUnits([1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]);
export const micros = inUnits([1, "µs"], [1e3, "ms"], [1e6, "s"], [6e7, "min"]);

const AGES = [[1e3, "s"], [6e4, "min"], [3.6e6, "h"], [8.64e7, "days"]];
export const age = orDash((ms) => {
  const [size, name] = AGES.findLast(([size]) => ms >= 2 * size) ?? AGES[0];
  return `${Math.floor(ms / size)} ${name}`;
});

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const servers = (ids) => `${ids.length === 1 ? "server" : "servers"} ${ids.join(", ")}`;
