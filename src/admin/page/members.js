// The table of members.

import { copyable, drawTable, element, note } from "./dom.js";
import { age, whole } from "./units.js";

const TINTS = {
  leader: "green", standalone: "green", follower: "blue", observer: "blue", unknown: "grey",
  looking: "amber", syncing: "amber", refilling: "amber", "read-only": "amber",
};

export const badge = (role) => element("span", { class: `badge ${TINTS[role] ?? "red"}` }, role);
const warning = (text) => element("span", { class: "warning red" }, text);

function name({ id, address, page }, ownId) {
  const label = address === null ? "This server" : `Server ${id}`;
  const title = id === ownId || page === null ? element("b", {}, label) : element("a", { href: page }, label);
  return address === null ? title : [title, " ", copyable(address)];
}

function state({ role, silent_ms, absence, report }) {
  if (role === "down") return warning(silent_ms === null ? "cannot be reached" : `lost ${age(silent_ms)} ago`);
  if (role === "silent") return warning(silent_ms === null ? "silent" : `silent for ${age(silent_ms)}`);
  if (silent_ms !== null) return warning(`cut off from its leader for ${age(silent_ms)}`);
  const { lost_ms_ago: lost, returned_ms_ago: returned = null } = absence ?? {};
  if (returned !== null) return `returned ${age(returned)} ago, after ${age(lost - returned)} away`;
  return report ? "answers" : note("gives no report");
}

export function drawMembers({ id, members }) {
  const columns = [
    { label: "Member", cell: (member) => name(member, id) },
    { label: "Role", cell: ({ role }) => badge(role) },
    { label: "State", cell: state },
    { label: "Lag", cell: ({ lag }) => whole(lag) },
    { label: "Zxid", cell: ({ report }) => (report ? copyable(report.zxid) : "–") },
    { label: "Connections", cell: ({ report }) => whole(report?.connections) },
    { label: "Up", cell: ({ report }) => age(report?.uptime_ms) },
  ];
  drawTable("members", columns, members, (member) => member.id);
}
