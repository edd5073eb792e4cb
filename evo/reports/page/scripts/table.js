// The table of candidates, which sorts and filters, and the verdict on the one that is chosen.

const ROWS_A_PAGE = 60;
const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

function link(id) {
  const made = Object.assign(element("a", "", `#${id}`), { href: "#" });
  made.dataset.candidate = id;
  return made;
}

// A term is a number after #, a comparison such as lr>0.01, or text that some cell holds.
function matcher(term, columns) {
  if (/^#\d+$/.test(term)) return (it) => it.id === Number(term.slice(1));
  const [, name, sign, given] = term.match(/^(.+?)(<=|>=|!=|<|>|=)(.+)$/) ?? [];
  const column = columns.find(({ title }) => title.toLowerCase() === name);
  if (!column) {
    const holds = (value) => typeof value === "string" && value.toLowerCase().includes(term);
    return (it) => columns.some(({ of }) => holds(of(it)));
  }
  const limit = Number(given);
  const isEqual = (value) => value === limit || shown(value).toLowerCase() === given;
  if (sign in COMPARISONS) return (it) => typeof column.of(it) === "number" && COMPARISONS[sign](column.of(it), limit);
  return (it) => isEqual(column.of(it)) === (sign === "=");
}

class Table {
  constructor(explorer, verdictOf) {
    Object.assign(this, { explorer, verdictOf, most: ROWS_A_PAGE, sorting: null, pinned: new Set() });
    const root = (this.root = explorer.root.querySelector(".candidates"));
    this.filter = root.querySelector("input");
    this.filter.addEventListener("input", () => {
      this.chosen = null;
      this.draw();
    });
    root.querySelector(".mark-all").addEventListener("click", () => explorer.mark(this.found, "table"));
    root.querySelector(".more-rows").addEventListener("click", () => {
      this.most *= 3;
      this.draw();
    });
    // A live table may be redrawn before the button is released, which would lose a click.
    root.addEventListener("pointerdown", () => (this.isHeld = true));
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => setTimeout(() => (this.isHeld = false)));
    explorer.listeners.push((source) => {
      if (source !== "table") this.pinned = explorer.marked; // a row must not move from under a click
      this.chosen = [...explorer.marked].at(explorer.marked.size > 1 && source !== "table" ? 0 : -1);
      this.draw();
    });
  }

  get columns() {
    const { explorer } = this;
    const plain = (column, title = labelOf(column)) => ({ key: column, title, of: (it) => it.get(column) });
    const front = explorer.objectives.length > 1;
    return [
      ...(explorer.isComparing ? [{ key: "run", title: "search", of: (it) => it.run.name }] : []),
      { key: "id", title: "#", of: (it) => it.id },
      { key: "state", title: "state", of: (it) => (front && it.isOnTheFront ? "full, front" : it.get("state")) },
      plain("epoch"),
      plain(explorer.scoreColumn, explorer.metric),
      ...["figure:", "text:", "gene:"].flatMap((prefix) => explorer.columns(prefix).map((it) => plain(it))),
    ];
  }

  sorted(columns) {
    const { all, ranked } = this.explorer;
    const column = columns.find(({ key }) => key === this.sorting?.key);
    if (!column) return ranked.concat(all.filter((it) => it.rank === Infinity).reverse());
    const entries = all.map((it) => [column.of(it), it]);
    const kind = (value) => (value === null ? 2 : typeof value === "number" ? 0 : 1);
    entries.sort(([a], [b]) => kind(a) - kind(b) || this.sorting.sign * ((a > b) - (a < b)));
    return entries.map(([, candidate]) => candidate);
  }

  draw() {
    const { columns, explorer, root } = this;
    const terms = this.filter.value.toLowerCase().replace(/\s*(<=|>=|!=|<|>|=)\s*/g, "$1").split(/[\s,]+/);
    const tests = terms.filter(Boolean).map((term) => matcher(term, columns));
    this.found = this.sorted(columns).filter((it) => tests.every((passes) => passes(it)));
    const first = this.pinned.size ? this.found.filter((it) => this.pinned.has(it)) : [];
    const rest = first.length ? this.found.filter((it) => !this.pinned.has(it)) : this.found;
    const listed = first.slice(0, this.most).concat(rest.slice(0, this.most)).slice(0, this.most);
    root.querySelector(".rows thead").replaceChildren(element("tr", "", ...columns.map((it) => this.heading(it))));
    root.querySelector(".rows tbody").replaceChildren(...listed.map((it) => this.row(it, columns)));
    const order = this.sorting ? "" : ", the furthest trained first";
    root.querySelector(".count").textContent = `Showing ${listed.length} of ${this.found.length.toLocaleString("en")}${first.length ? ", the marked first" : order}.`;
    root.querySelector(".more-rows").hidden = listed.length === this.found.length;
    root.hidden = !explorer.all.length;
    this.explain(this.chosen ?? listed[0]);
  }

  heading({ key, title }) {
    const cell = element("th", "", element("button", "", title));
    const sign = key === this.sorting?.key ? this.sorting.sign : 0;
    if (sign) cell.ariaSort = sign > 0 ? "ascending" : "descending";
    cell.addEventListener("click", () => {
      Object.assign(this, { sorting: sign < 0 ? null : { key, sign: sign ? -1 : 1 }, pinned: new Set() });
      this.draw();
    });
    return cell;
  }

  row(candidate, columns) {
    const cells = columns.map(({ key, of }) => element("td", "", key === "id" ? `#${candidate.id}` : shown(of(candidate))));
    const row = element("tr", this.explorer.marked.has(candidate) ? "marked" : "", ...cells);
    row.addEventListener("click", (event) => {
      this.explorer.toggle(candidate, event.shiftKey || event.ctrlKey || event.metaKey, "table");
    });
    return row;
  }

  async explain(candidate) {
    const pane = this.root.querySelector(".verdict");
    const stage = candidate && [candidate.run.index, candidate.id, candidate.get("state"), candidate.get("epoch"), candidate.run.best?.id, candidate.run.data.head?.state].join();
    if (stage === this.explained) return;
    this.explained = stage;
    const verdict = candidate && (await this.verdictOf(candidate).catch(() => null));
    if (stage !== this.explained) return;
    pane.hidden = !verdict;
    if (!verdict) return void (this.explained = null);
    const parents = verdict.parents.flatMap((id) => [" ", link(id)]);
    pane.dataset.of = candidate.run.index;
    pane.querySelector("h3").textContent = `Candidate ${this.explorer.nameOf(candidate)}`;
    pane.querySelector("code").textContent = verdict.key;
    pane.querySelector(".why").textContent = verdict.why;
    pane.querySelector(".parents").replaceChildren(parents.length ? "Bred from" : "", ...parents);
    pane.querySelector("table").hidden = !verdict.steps.length;
    pane.querySelector("tbody").replaceChildren(...verdict.steps.flatMap(stepRows));
  }
}

function stepRows(step) {
  const figures = element("tr", "", ...step.slice(0, -1).map((text) => element("td", "", text)));
  const reason = Object.assign(element("td", "note", step.at(-1)), { colSpan: step.length - 1 });
  return step.at(-1) ? [figures, element("tr", "reason", reason)] : [figures];
}

