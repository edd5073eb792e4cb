// What each kind of chart shows. Every one draws the marked candidates on top of the rest.

const FATES = new Map([
  ["cut short", FAINT],
  ["ruled out", "#d8c7a8"],
  ["failed", RED],
  ["in training", GREEN],
  ["fully trained", BLUE],
  ["the best", GOLD],
]);
const FATE_OF_STATE = new Map([
  ["full", "fully trained"],
  ["failed", "failed"],
  ["running", "in training"],
  ["infeasible", "ruled out"],
  ["outside", "ruled out"],
]);
const MOST_LINES = 250;
const AXIS_PIXELS = 96;
const TIME_UNITS = [["days", 86400], ["hours", 3600], ["minutes", 60], ["seconds", 1]];

function fateOf(candidate) {
  const isBest = candidate === candidate.run.best;
  return isBest ? "the best" : (FATE_OF_STATE.get(candidate.get("state")) ?? "cut short");
}

function isBetween(value, [low, high]) {
  return value !== null && low <= value && value <= high;
}

function tipOf(explorer, candidate, columns) {
  const result = `${explorer.metric} ${shown(candidate.get("value"))} at epoch ${candidate.get("epoch")}`;
  const genes = columns.map((it) => `${labelOf(it)} = ${shown(candidate.get(it))}`);
  const lines = [`${explorer.nameOf(candidate)}, ${candidate.get("state")}`, result, ...genes];
  return lines.map((line) => asText(line)).join("<br>");
}

function tips(explorer, candidates) {
  const [known, genes] = [explorer.tips, explorer.genes.slice(0, 6)];
  return candidates.map((it) => known.get(it) ?? known.set(it, tipOf(explorer, it, genes)).get(it));
}

// Layers are drawn in order, so that the ones that matter most lie on top.
function byFate(explorer, candidates) {
  if (explorer.isComparing) {
    return explorer.runs.map((run) => [run.colour, candidates.filter((it) => it.run === run)]);
  }
  const groups = Map.groupBy(candidates, fateOf);
  return [...FATES].map(([fate, colour]) => [colour, groups.get(fate) ?? []]);
}

function byRank(explorer, candidates) {
  const limits = [0.05, 0.15, 0.3, 0.55, 1].map((share) => share * explorer.ranked.length);
  const groups = Map.groupBy(candidates, (it) => limits.findIndex((limit) => it.rank < limit));
  return SHADES.map((colour, shade) => [colour, groups.get(shade) ?? []]).reverse();
}

function dots(explorer, candidates, x, y, marker) {
  return {
    type: "scatter",
    mode: "markers",
    x: candidates.map(x),
    y: candidates.map(y),
    customdata: candidates.map((it) => [it.run.index, it.id]),
    hovertext: tips(explorer, candidates),
    hoverinfo: "text",
    selectedpoints: null,
    marker,
  };
}

// A sample is drawn, and a box marks every candidate that lies in it.
function scatter(explorer, { x, y, among = explorer.ranked, sample = explorer.sample, layers = byFate }) {
  const isPlaced = (it) => x(it) !== null && y(it) !== null;
  const drawn = sample.filter(isPlaced);
  const [size, opacity] = [drawn.length < 150 ? 8 : 5, explorer.marked.size ? 0.3 : 0.8];
  const traces = layers(explorer, drawn).map(([color, group]) => {
    const sizes = group.map((it) => (it.isOnTheFront ? 11 : size));
    return dots(explorer, group, x, y, { color, size: sizes, opacity, line: { width: 0 } });
  });
  const marked = evenly(explorer.marked.size ? among.filter((it) => explorer.marked.has(it)) : [], MOST_DRAWN);
  const style = { color: MARKED, size: size + 2, line: { color: "#fff", width: 1 } };
  traces.push({ ...dots(explorer, marked.filter(isPlaced), x, y, style), name: "marked" });
  const within = (across, up) => among.filter((it) => isBetween(x(it), across) && isBetween(y(it), up));
  return { traces, within };
}

function scoreAxis(explorer, values, keep) {
  const range = readableSpan(values, explorer.sign, keep);
  const count = values.filter((value) => !isBetween(value, range)).length;
  const remark = count ? `Off the scale: ${count} poor result${count === 1 ? "" : "s"}.` : "";
  return [axisLayout(explorer.metric, { type: "linear", range }), remark];
}

function fullyTrained(explorer) {
  const among = explorer.all.filter((it) => it.get("state") === "full");
  const notable = among.filter((it) => it.isOnTheFront || it.id >= it.run.candidates.length - 50);
  return { among, sample: [...new Set([...evenly(among, MOST_DRAWN), ...notable])] };
}

function staircase(x, y, color, shape = "hv") {
  return { type: "scatter", mode: "lines", x, y, line: { color, shape, width: 2 }, hoverinfo: "skip" };
}

// Many lines are one trace, with a gap after each.
function lines(explorer, candidates, pointsOf, line, opacity) {
  const trace = { type: "scatter", mode: "lines", x: [], y: [], customdata: [], hovertext: [] };
  const texts = tips(explorer, candidates);
  candidates.forEach((candidate, row) => {
    const { x, y } = pointsOf(candidate);
    trace.x.push(...x, null);
    trace.y.push(...y.map(drawable), null);
    for (let count = x.length + 1; count--; ) {
      trace.customdata.push([candidate.run.index, candidate.id]);
      trace.hovertext.push(texts[row]);
    }
  });
  return { ...trace, hoverinfo: "text", line, opacity };
}

function markedLines(explorer, candidates, pointsOf) {
  const width = candidates.length > 10 ? 1 : 2.5;
  return { ...lines(explorer, candidates, pointsOf, { color: MARKED, width }, 0.9), name: "marked" };
}

function diagonal(span) {
  return { ...staircase(span, span, INK), line: { color: INK, width: 1, dash: "dash" }, showlegend: false };
}

const SHARED_CHARTS = {
  ascent(explorer) {
    const [x, y] = [(it) => it.get("spent"), (it) => drawable(it.get("value"))];
    const full = fullyTrained(explorer);
    const figure = scatter(explorer, { x, y, ...full });
    for (const run of explorer.runs) {
      const bests = [];
      for (const it of full.among.filter((it) => it.run === run).sort((a, b) => x(a) - x(b))) {
        if (!bests.length || explorer.sign * (y(it) - y(bests.at(-1))) > 0) bests.push(it);
      }
      if (!bests.length) continue;
      const colour = explorer.isComparing ? run.colour : GOLD;
      figure.traces.unshift(staircase([...bests.map(x), run.spent], [...bests, bests.at(-1)].map(y), colour));
    }
    const finals = explorer.runs.filter((run) => run.best).map((run) => y(run.best));
    const [yaxis, offScale] = scoreAxis(explorer, full.sample.map(y), finals);
    const xaxis = axisLayout("cost, in full trainings", { rangemode: "tozero" });
    const remark = full.among.length ? offScale : "No feasible candidate is fully trained yet.";
    return { ...figure, layout: { xaxis, yaxis }, remark };
  },

  front(explorer, root) {
    const full = fullyTrained(explorer);
    const axis = new Axis(`figure:${explorer.objectives[root.dataset.index][0]}`, full.among);
    const [x, y] = [(it) => axis.at(it), (it) => drawable(it.get("value"))];
    const byFront = (_, drawn) => [
      [FAINT, drawn.filter((it) => !it.isOnTheFront)],
      [BLUE, drawn.filter((it) => it.isOnTheFront)],
    ];
    const figure = scatter(explorer, { x, y, ...full, layers: explorer.isComparing ? byFate : byFront });
    const fronts = explorer.runs.map((run) => [...run.front].map((id) => run.candidates[id]));
    for (const front of explorer.objectives.length === 2 ? fronts.filter((it) => it.length) : []) {
      figure.traces.unshift({ ...staircase(front.map(x), front.map(y), front[0].run.colour, "vh"), opacity: 0.4 });
    }
    const [yaxis, remark] = scoreAxis(explorer, full.sample.map(y), fronts.flat().map(y));
    return { ...figure, layout: { xaxis: layoutOf(axis), yaxis }, remark };
  },

  curves(explorer) {
    const curves = new Map();
    for (const run of explorer.runs) {
      for (const curve of [...(run.data.curves ?? []), ...(run.data.jobs ?? [])]) {
        if (curve.x.length && run.candidates[curve.id]) curves.set(run.candidates[curve.id], curve);
      }
    }
    const [among, pointsOf] = [[...curves.keys()], (it) => curves.get(it)];
    const [x, y] = [(it) => pointsOf(it).x.at(-1), (it) => drawable(pointsOf(it).y.at(-1))];
    const ends = scatter(explorer, { x, y, among, sample: among });
    const traces = byFate(explorer, among).map(([color, group]) => {
      const isBold = color === GOLD || color === GREEN;
      const opacity = explorer.marked.size ? 0.15 : isBold && !explorer.isComparing ? 1 : 0.4;
      return lines(explorer, group, pointsOf, { color, width: opacity === 1 ? 2 : 0.8 }, opacity);
    });
    traces.push(markedLines(explorer, among.filter((it) => explorer.marked.has(it)), pointsOf));
    const starts = among.map((it) => drawable(pointsOf(it).y[0])).sort((a, b) => a - b);
    const [yaxis, offScale] = scoreAxis(explorer, among.map(y), starts.slice(starts.length >> 1).slice(0, 1));
    const rungs = explorer.columns("rung:").map((name) => Number(labelOf(name)));
    const scale = rungs.length > 1 && rungs.length <= 8 ? { type: "log", tickvals: rungs } : {};
    const few = among.length < explorer.ranked.length ? `${among.length} are drawn. ` : "";
    const layout = { xaxis: axisLayout("epoch", scale), yaxis };
    return { traces: [...traces, ...ends.traces], within: ends.within, layout, remark: few + offScale };
  },

  gene(explorer, root) {
    const axis = explorer.axis(root.dataset.column);
    const y = (it) => explorer.score(it);
    const [yaxis] = scoreAxis(explorer, explorer.sample.map(y));
    return { ...scatter(explorer, { x: (it) => axis.at(it), y }), layout: { xaxis: layoutOf(axis, ""), yaxis } };
  },

  pair(explorer, root) {
    const [across, up] = [...root.parentNode.querySelectorAll("select")].map((it) => explorer.axis(it.value));
    const figure = scatter(explorer, { x: (it) => across.at(it), y: (it) => up.at(it), layers: byRank });
    return { ...figure, layout: { xaxis: layoutOf(across), yaxis: layoutOf(up) } };
  },

  // Plotly's own kind needs WebGL, and could not show the marks from other charts.
  parallel(explorer, root) {
    const others = explorer.objectives.slice(1).map(([name]) => `figure:${name}`);
    const axes = [...others, ...explorer.columns("gene:")].map((column) => explorer.axis(column));
    const scores = explorer.sample.map((it) => explorer.score(it));
    const span = readableSpan(scores, explorer.sign);
    const [low, high] = [Math.min, Math.max].map((end) => end(...scores.filter((it) => isBetween(it, span))));
    const score = (it) => Math.max(low, Math.min(explorer.score(it), high));
    axes.unshift({ label: explorer.metric, low, high, at: score });
    const unit = (axis, value) => {
      const [from, to, here] = [axis.low, axis.high, value].map(axis.isLog ? Math.log : Number);
      return value === null ? null : to > from ? (here - from) / (to - from) : 0.5;
    };
    const places = axes.map((_, place) => place);
    const pointsOf = (it) => ({ x: places, y: axes.map((axis) => unit(axis, axis.at(it, 0))) });
    const drawn = [...new Set([...explorer.ranked.slice(0, MOST_LINES / 5), ...evenly(explorer.ranked, MOST_LINES)])];
    const opacity = explorer.marked.size ? 0.2 : 0.7;
    const traces = byRank(explorer, drawn).map(([color, group]) => lines(explorer, group, pointsOf, { color, width: 1.2 }, opacity));
    traces.push(markedLines(explorer, evenly(explorer.ranked.filter((it) => explorer.marked.has(it)), MOST_LINES), pointsOf));
    const ticks = axes.flatMap((axis, place) => ticksOf(axis).map(([at, text]) => [place, unit(axis, at), text]));
    const [x, y, text] = [0, 1, 2].map((field) => ticks.map((tick) => tick[field]));
    const textfont = { size: 11, shadow: "auto" };
    traces.push({ type: "scatter", mode: "text", x, y, text, textfont, textposition: "top right", hoverinfo: "skip", selectedpoints: null });
    root.style.minWidth = `${AXIS_PIXELS * axes.length}px`;
    const named = { tickvals: places, ticktext: axes.map((axis) => asText(axis.label, 13)), tickangle: 0, side: "top" };
    const layout = {
      xaxis: axisLayout("", { ...named, gridcolor: INK, showline: false, range: [-0.4, axes.length - 0.3] }),
      yaxis: axisLayout("", { visible: false, range: [-0.04, 1.09] }),
    };
    const within = (across, up) => {
      const covered = axes.filter((_, place) => isBetween(place, across));
      const passes = (it) => covered.every((axis) => isBetween(unit(axis, axis.at(it, 0)), up));
      return covered.length ? explorer.ranked.filter(passes) : [];
    };
    const remark = drawn.length < explorer.ranked.length ? `${drawn.length} are drawn.` : "";
    return { traces, layout, within, remark };
  },
};

function ticksOf({ texts, low, high, isLog }) {
  if (texts) {
    const ticks = texts.map((text, place) => [place, asText(text, 12)]);
    return ticks.filter(([place]) => place % Math.ceil(texts.length / MOST_TICKS) === 0);
  }
  const middle = isLog ? Math.sqrt(low * high) : (low + high) / 2;
  const values = low <= high ? [...new Set([low, middle, high])] : [];
  const digits = Math.min(Math.max(3, 2 + Math.ceil(Math.log10(Math.abs(high) / (high - low))) || 0), 6);
  return values.map((value) => [value, shown(Number(value.toPrecision(digits)))]);
}

function rungColour(place, count) {
  return SHADES[Math.round(((count - 1 - place) * 3) / Math.max(count - 1, 1))];
}

const CHARTS_OF_A_RUN = {
  timeline(run) {
    const { kinds } = run.data.timeline;
    const bars = kinds.flatMap((kind) => kind.bars);
    const end = Math.max(...bars.map(([, start, seconds]) => start + seconds));
    const [unit, size] = TIME_UNITS.find(([, size]) => end >= 3 * size) ?? TIME_UNITS.at(-1);
    const special = { proxies: FAINT, failed: RED, abandoned: GOLD };
    const rungs = kinds.filter((kind) => !special[kind.name]);
    const trace = (name, own, color) => ({
      type: "bar",
      orientation: "h",
      name,
      y: own.map(([worker]) => worker),
      base: own.map(([, start]) => start / size),
      x: own.map(([, , seconds]) => seconds / size),
      customdata: own.map(([, , , id]) => (id === null ? null : [run.index, id])),
      hovertext: own.map(([, , , id]) => (id === null ? name : `#${id}, ${name}`)),
      hoverinfo: "text",
      width: 0.8,
      marker: { color, line: { color: "#fff", width: bars.length < 300 ? 0.5 : 0 } },
    });
    const colourOf = (kind) => special[kind.name] ?? rungColour(rungs.indexOf(kind), rungs.length);
    const traces = kinds.map((kind) => trace(kind.name, kind.bars, colourOf(kind)));
    const marked = bars.filter(([, , , id]) => run.explorer.marked.has(run.candidates[id]));
    traces.push({ ...trace("marked", marked, MARKED), showlegend: false });
    const workers = Math.max(...bars.map(([worker]) => worker)) + 1;
    const yaxis = axisLayout("worker", { range: [workers - 0.4, -0.6], dtick: Math.ceil(workers / 8), showgrid: false });
    return { traces, layout: { barmode: "overlay", showlegend: true, xaxis: axisLayout(unit), yaxis } };
  },

  predictions(run) {
    const { explorer, data: { predictions } } = run;
    const trace = (name, points, color) => {
      const candidates = points.map(([id]) => run.candidates[id]);
      const [x, y] = [1, 2].map((field) => (_, row) => drawable(points[row][field]));
      return { ...dots(explorer, candidates, x, y, { color, size: 6 }), name };
    };
    const traces = predictions.map(({ name, points }, place) => trace(name, points, rungColour(place, predictions.length)));
    const all = predictions.flatMap(({ points }) => points);
    traces.push({ ...trace("marked", all.filter(([id]) => explorer.marked.has(run.candidates[id])), MARKED), showlegend: false });
    const range = readableSpan(all.flatMap((point) => point.slice(1).map(drawable)), explorer.sign);
    const layout = { showlegend: true, xaxis: axisLayout("predicted", { range }), yaxis: axisLayout(`actual ${explorer.metric}`, { range }) };
    const within = (across, up) => all.filter(([, x, y]) => isBetween(x, across) && isBetween(y, up)).map(([id]) => run.candidates[id]);
    return { traces: [diagonal(range), ...traces], layout, within };
  },

  numbers(run, root) {
    const [name, pairs] = run.data.mistakes[root.dataset.index];
    const [x, y] = [0, 1].map((field) => pairs.map((pair) => drawable(pair[field])));
    const points = { type: "scatter", mode: "markers", x, y, hoverinfo: "x+y", marker: { color: BLUE, size: 5, opacity: 0.6 } };
    const layout = { xaxis: axisLayout(`true ${name}`), yaxis: axisLayout("predicted") };
    return { traces: [diagonal([Math.min(...x), Math.max(...x)]), points], layout };
  },
};

