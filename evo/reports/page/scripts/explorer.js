// The candidates of the searches that share charts, and which of them the user has marked.
// Whatever comes from a search is set as text, never as markup.
"use strict";

const MOST_DRAWN = 900;
const LARGEST_DRAWN = 1e100;
const LOGARITHMIC_FROM = 30;

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function shown(value) {
  if (typeof value !== "number") return value ?? "–";
  const isLong = Math.abs(value) >= 1e5 && Math.abs(value) < 1e15;
  return isLong ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(6)));
}

function labelOf(column) {
  return column.slice(column.indexOf(":") + 1);
}

function evenly(items, count) {
  if (items.length <= count) return items;
  // A stride that is a power of two keeps the same ones in view as a search grows.
  const stride = 2 ** Math.ceil(Math.log2(items.length / count));
  const kept = items.filter((item) => item.id % stride === 0);
  const isFair = kept.length >= count / 4 && kept.length <= 1.5 * count;
  return isFair ? kept : items.filter((_, place) => place % stride === 0);
}

class Candidate {
  constructor(run, id) {
    Object.assign(this, { run, id, rank: Infinity });
  }

  get(column) {
    return this.run.columns.get(column)?.[this.id] ?? null;
  }

  get isOnTheFront() {
    return this.run.front.has(this.id);
  }
}

class Run {
  constructor(index, name) {
    Object.assign(this, { index, name, edition: "", version: 0, spent: 0 });
    Object.assign(this, { columns: new Map(), candidates: [], front: new Set(), data: {} });
    this.root = document.querySelector(`[data-run="${index}"]`);
    this.colour = getComputedStyle(this.root).getPropertyValue(`--run-${index % 10}`).trim();
  }

  // Returns whether any candidate has changed. Each keeps its object, and so its mark.
  take(update) {
    if (!update.columns) return false;
    const { id: ids, ...columns } = update.columns;
    let hasChanged = update.is_whole;
    if (update.is_whole) {
      this.columns = new Map(Object.entries(columns));
      this.candidates.length = Math.min(this.candidates.length, ids.length);
    } else {
      for (const name of new Set([...this.columns.keys(), ...Object.keys(columns)])) {
        if (!this.columns.has(name)) this.columns.set(name, []);
        const column = this.columns.get(name);
        ids.forEach((id, row) => {
          const value = columns[name]?.[row] ?? null;
          hasChanged ||= value !== (column[id] ?? null);
          column[id] = value;
        });
      }
    }
    for (const id of ids) this.candidates[id] ??= new Candidate(this, id);
    const { edition, version, spent, verdicts } = update;
    Object.assign(this, { edition, version, spent, verdicts, front: new Set(update.front) });
    this.best = this.candidates[update.front[0]];
    return hasChanged;
  }
}

// An axis places a column's values on a line. Text is numbered, and jittered so that all shows.
class Axis {
  constructor(column, candidates, isLog) {
    const values = candidates.map((it) => it.get(column)).filter((value) => value !== null);
    Object.assign(this, { column, label: labelOf(column), low: Infinity, high: -Infinity });
    if (values.some((value) => typeof value !== "number")) {
      this.texts = [...new Set([...new Set(values)].map(shown))].sort(inOrder);
      this.places = new Map(this.texts.map((text, place) => [text, place]));
      return Object.assign(this, { low: 0, high: this.texts.length - 1 });
    }
    for (const value of values) {
      this.low = Math.min(this.low, Math.max(value, -LARGEST_DRAWN));
      this.high = Math.max(this.high, Math.min(value, LARGEST_DRAWN));
    }
    this.isLog = this.low > 0 && (isLog ?? this.high > LOGARITHMIC_FROM * this.low);
  }

  at(candidate, jitter = 0.5) {
    const value = candidate.get(this.column);
    if (value === null || !this.texts) return drawable(value);
    const luck = Math.sin(candidate.id * 12.9898 + this.label.length) * 43758.5453;
    return this.places.get(shown(value)) + jitter * (luck - Math.floor(luck) - 0.5);
  }
}

function drawable(value) {
  return value === null ? null : Math.max(-LARGEST_DRAWN, Math.min(value, LARGEST_DRAWN));
}

class Explorer {
  constructor(root, runs) {
    this.root = root;
    this.runs = JSON.parse(root.dataset.runs).map((index) => runs[index]);
    this.objectives = JSON.parse(root.dataset.objectives);
    [this.metric, this.direction] = this.objectives[0];
    this.sign = this.direction === "maximize" ? 1 : -1;
    Object.assign(this, { marked: new Set(), listeners: [], scoreColumn: "value" });
    for (const run of this.runs) run.explorer = this;
    this.rearrange();
  }

  get isComparing() {
    return this.runs.length > 1;
  }

  score(candidate) {
    return drawable(candidate.get(this.scoreColumn));
  }

  columns(prefix) {
    const names = new Set(this.runs.flatMap((run) => [...run.columns.keys()]));
    return [...names].filter((name) => name.startsWith(prefix)).sort(inOrder);
  }

  // Results at different epochs cannot be compared, so the furthest trained rank first.
  rearrange() {
    this.all = [].concat(...this.runs.map((run) => run.candidates));
    const isLatest = this.scoreColumn === "value";
    const entries = [];
    for (const candidate of this.all) {
      const [score, state] = [this.score(candidate), candidate.get("state")];
      const isRuledOut = state === "infeasible" || state === "outside";
      const tier = state === "full" ? Number.MAX_SAFE_INTEGER : candidate.get("epoch");
      candidate.rank = Infinity;
      if (score !== null) entries.push([isRuledOut ? -1 : isLatest ? tier : 0, score, candidate]);
    }
    entries.sort((a, b) => b[0] - a[0] || this.sign * (b[1] - a[1]));
    this.ranked = entries.map(([, , candidate], rank) => Object.assign(candidate, { rank }));
    const newest = this.runs.flatMap((run) => run.candidates.slice(-50));
    const few = [...this.ranked.slice(0, MOST_DRAWN / 3), ...evenly(this.ranked, MOST_DRAWN)];
    this.sample = [...new Set([...few, ...newest])].filter((it) => it.rank < Infinity);
    this.marked = new Set([...this.marked].filter((it) => it.run.candidates[it.id] === it));
    Object.assign(this, { axes: new Map(), tips: new Map() });
  }

  axis(column) {
    if (!this.axes.has(column)) {
      const scales = new Map(this.runs.flatMap((run) => run.data.head?.scales ?? []));
      this.axes.set(column, new Axis(column, this.ranked, scales.get(column)));
    }
    return this.axes.get(column);
  }

  // These are the genes that explain most first, and then the rest.
  get genes() {
    const all = this.columns("gene:");
    const leading = this.runs.flatMap((run) => run.data.genes ?? []).map((name) => `gene:${name}`);
    return [...new Set([...leading.filter((name) => all.includes(name)), ...all])];
  }

  mark(candidates, source) {
    this.marked = new Set(candidates);
    for (const listener of this.listeners) listener(source);
  }

  toggle(candidate, keepsOthers, source) {
    const others = [...this.marked].filter((other) => other !== candidate);
    const wasMarked = this.marked.has(candidate) && (keepsOthers || !others.length);
    this.mark([...(keepsOthers ? others : []), ...(wasMarked ? [] : [candidate])], source);
  }

  nameOf(candidate) {
    return `${this.isComparing ? `${candidate.run.name} ` : ""}#${candidate.id}`;
  }
}

