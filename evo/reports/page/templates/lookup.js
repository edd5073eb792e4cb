// The look-up of one candidate. Whatever comes from the search is set as text, never as markup.
"use strict";

const MOST_LISTED = 100;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function link(id, ...children) {
  const made = Object.assign(element("a", "", ...children), { href: "#" });
  made.dataset.candidate = id;
  return made;
}

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function matcher(query) {
  const text = query.trim().toLowerCase();
  if (/^#\d+$/.test(text)) return (verdict) => verdict.id === Number(text.slice(1));
  return (verdict) => `${verdict.key}\n${verdict.shown}`.toLowerCase().includes(text);
}

function listMatches(lookup, verdicts) {
  const state = lookup.querySelector("select").value;
  const found = verdicts
    .filter(matcher(lookup.querySelector("input").value))
    .filter((verdict) => !state || verdict.state === state);
  const rows = found.slice(0, MOST_LISTED).map(({ id, state, result, shown }) =>
    link(id, element("b", "", `#${id}`), ` ${state}  ${result}`, element("code", "", shown)));
  lookup.querySelector(".matches").replaceChildren(...rows);
  lookup.querySelector(".count").textContent =
    `Showing ${rows.length} of ${found.length.toLocaleString("en")}, the furthest trained first.`;
  explain(lookup, found[0]);
}

function stepRows(step) {
  const figures = element("tr", "", ...step.slice(0, -1).map((text) => element("td", "", text)));
  const reason = Object.assign(element("td", "note", step.at(-1)), { colSpan: step.length - 1 });
  return step.at(-1) ? [figures, element("tr", "reason", reason)] : [figures];
}

function explain(lookup, verdict) {
  const pane = lookup.querySelector(".verdict");
  pane.hidden = !verdict;
  if (!verdict) return;
  const parents = verdict.parents.flatMap((id) => [" ", link(id, `#${id}`)]);
  pane.querySelector("h3").textContent = `Candidate #${verdict.id}`;
  pane.querySelector("code").textContent = verdict.shown;
  pane.querySelector(".why").textContent = verdict.why;
  pane.querySelector(".parents").replaceChildren(parents.length ? "Bred from" : "", ...parents);
  pane.querySelector("table").hidden = !verdict.steps.length;
  pane.querySelector("tbody").replaceChildren(...verdict.steps.flatMap(stepRows));
}

async function setUp(run) {
  const lookup = run.querySelector(".lookup");
  const verdicts = await unpack(lookup.dataset.verdicts);
  lookup.addEventListener("input", () => listMatches(lookup, verdicts));
  run.addEventListener("click", (event) => {
    const chosen = event.target.closest("[data-candidate]");
    if (!chosen) return;
    event.preventDefault();
    explain(lookup, verdicts.find(({ id }) => id === Number(chosen.dataset.candidate)));
    lookup.querySelector(".verdict").scrollIntoView({ block: "nearest" });
  });
  listMatches(lookup, verdicts);
}

document.querySelectorAll(".run").forEach(setUp);
