// The busiest hosts, znodes, clients and subtrees of the ensemble: the figures of `ringkeeper top`.

import { byId, copyable, drawTable, element, fill, visible } from "./dom.js";
import { bytes, compact, counted, micros, servers } from "./units.js";

const ROWS = 10;
const FIGURES = [
  { label: "Req/s", name: "requests", of: (row) => row.requests, format: compact },
  { label: "In/s", name: "bytes in", of: (row) => row.bytes_in, format: bytes },
  { label: "Out/s", name: "bytes out", of: (row) => row.bytes_out, format: bytes },
  { label: "Latency", name: "latency", of: (row) => row.latency_us, format: micros },
  { label: "Watches", name: "watches", of: (row) => Object.values(row.watches).reduce((a, b) => a + b), format: compact },
  { label: "Ephem.", name: "ephemerals", of: (row) => row.ephemerals, format: compact },
];

let latest = null;

const details = (...parts) => element("small", {}, visible(parts.filter(Boolean).join(" · ")));

function lists(isEnsemble) {
  const via = (ids) => isEnsemble && ids.length > 0 && `on ${servers(ids)}`;
  const host = (row) => [copyable(row.address), details(counted(row.connections, "connection"), via(row.members))];
  const client = (row) => [
    copyable(row.session),
    ...(row.address === null ? [] : [" ", copyable(row.address)]),
    details(!row.is_connected && "not connected", row.member !== null && via([row.member]), ...row.identities),
  ];
  const path = (row) => copyable(row.path);
  return [
    { id: "hosts", label: "Host", key: "address", cell: host },
    { id: "znodes", label: "Znode", key: "path", cell: path },
    { id: "clients", label: "Session", key: "session", cell: client },
    { id: "subtrees", label: "Subtree", key: "path", cell: path },
  ];
}

export function drawTraffic(ensemble) {
  latest = ensemble;
  const { traffic, without_traffic: missing, members } = ensemble;
  byId("withheld").hidden = traffic !== null;
  for (const section of document.querySelectorAll(".listing")) section.hidden = traffic === null;
  if (traffic === null) return;

  const rank = FIGURES[byId("ranking").selectedIndex].of;
  const figures = FIGURES.map(({ label, of, format }) => ({ label, cell: (row) => format(of(row)) }));
  for (const list of lists(members[0].address !== null)) {
    const rows = traffic[list.id].toSorted((a, b) => rank(b) - rank(a)).slice(0, ROWS);
    drawTable(list.id, [list, ...figures], rows, (row) => row[list.key]);
  }
  const coverage = missing.length > 0 ? `Without the clients of ${servers(missing)}.` : "The clients of every member.";
  fill("coverage", coverage, traffic.is_counting ? " Watches and ephemerals are still being counted." : "");
}

byId("ranking").append(...FIGURES.map(({ name }) => element("option", {}, name)));
byId("ranking").addEventListener("change", () => drawTraffic(latest));
