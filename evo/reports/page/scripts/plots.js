// Plotly behind one class: a plot is drawn once it is in view, and turns drags into marks.

const [INK, FAINT, GRID] = ["#1f2937", "#9aa4b2", "#e8ebf0"];
const [BLUE, GOLD, RED, GREEN, MARKED] = ["#2563eb", "#e08600", "#dc2626", "#15803d", "#db2777"];
const SHADES = ["#0b2a6b", "#2563eb", "#60a5fa", "#a5c8f5", "#d3dbe6"];
const MOST_TICKS = 12;
const PLOTLY_CONFIG = {
  displaylogo: false,
  modeBarButtons: [["select2d", "zoom2d", "resetScale2d"]],
  responsive: true,
  showTips: false,
};

// Plotly reads a few tags in any text, links among them.
function asText(text, most = 60) {
  const cut = text.length > most ? `${text.slice(0, most - 1)}…` : text;
  return cut.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function axisLayout(title, more = {}) {
  const style = { gridcolor: GRID, linecolor: FAINT, zeroline: false, automargin: true };
  return { title: { text: asText(title, 36), standoff: 6 }, exponentformat: "e", ...style, ...more };
}

function layoutOf(axis, title = axis.label) {
  if (!axis.texts) return axisLayout(title, axis.isLog ? logScale(axis) : { type: "linear" });
  const stride = Math.ceil(axis.texts.length / MOST_TICKS);
  const tickvals = axis.texts.map((_, place) => place).filter((place) => place % stride === 0);
  const ticktext = tickvals.map((place) => asText(axis.texts[place], 14));
  return axisLayout(title, { type: "linear", tickvals, ticktext, range: [-0.6, axis.high + 0.6] });
}

function logScale({ low, high }) {
  return high > LOGARITHMIC_FROM * low ? { type: "log", dtick: high > 1e7 * low ? 3 : 1 } : { type: "log" };
}

// One diverged loss must not flatten the rest, so the poorest few may lie off the scale.
function readableSpan(values, sign, keep = []) {
  const good = Float64Array.from(values, (value) => sign * value).sort();
  if (!good.length) return [0, 1];
  const [quartile, top] = [good[Math.floor((good.length - 1) / 4)], good.at(-1)];
  const fence = quartile - 5 * (top - quartile || Infinity);
  const ends = [sign * good.find((value) => value >= fence), sign * top, ...keep];
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const margin = Math.max(0.06 * (high - low), 1e-9 * Math.abs(high));
  return high > low ? [low - margin, high + margin] : [low - (0.01 * Math.abs(low) || 1), high + (0.01 * Math.abs(low) || 1)];
}

class Plot {
  static all = new Map();

  static inView = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) {
        const plot = Plot.all.get(target);
        if (plot) plot.isInView = isIntersecting;
        setTimeout(() => plot?.drawIfDue()); // one at a time, so that the page answers meanwhile
      }
    },
    { rootMargin: "150px" },
  );

  static dropDetached() {
    for (const root of Plot.all.keys()) {
      if (root.isConnected) continue;
      Plot.inView.unobserve(root);
      Plot.all.delete(root);
      Plotly.purge(root);
    }
  }

  // `figure` gives Plotly's traces and layout, a remark, and `within`, which applies a box.
  constructor(root, explorer, figure) {
    Object.assign(this, { root, explorer, figure, isDue: true, draws: 0 });
    Plot.all.set(root, this);
    Plot.inView.observe(root);
    root.addEventListener("pointerdown", () => {
      this.isHeld = true;
      const release = () => setTimeout(() => Object.assign(this, { isHeld: false }).drawIfDue());
      addEventListener("pointerup", release, { once: true });
    });
  }

  refresh() {
    this.isDue = true;
    this.drawIfDue();
  }

  drawIfDue() {
    if (!this.isDue || !this.isInView || this.isHeld) return; // a redraw would end the user's drag
    this.isDue = false;
    const { traces, layout, within, remark = "" } = this.figure(this.root);
    this.within = within;
    const shared = {
      margin: { l: 10, r: 10, t: 26, b: 10 },
      font: { family: "system-ui, sans-serif", size: 12, color: INK },
      showlegend: false,
      legend: { orientation: "h", y: 0, yref: "container", yanchor: "bottom" },
      hovermode: "closest",
      hoverlabel: { bgcolor: "#fff", bordercolor: FAINT, font: { color: INK }, align: "left" },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : within ? "select" : "zoom",
      uirevision: this.explorer.scoreColumn + layout.xaxis.title.text + layout.yaxis.title.text,
      selectionrevision: ++this.draws,
      selections: [],
    };
    Plotly.react(this.root, traces, { ...shared, ...layout }, PLOTLY_CONFIG);
    this.root.closest(".card").querySelector(".remark")?.replaceChildren(remark);
    if (this.draws === 1) this.listen();
  }

  listen() {
    this.root.on("plotly_selected", (event) => {
      if (!event?.range || !this.within) return;
      const [x, y] = [event.range.x, event.range.y].map((ends) => ends.toSorted((a, b) => a - b));
      setTimeout(() => this.explorer.mark(this.within(x, y), "chart"));
    });
    this.root.on("plotly_click", ({ points: [point], event }) => {
      if (!Array.isArray(point.customdata)) return;
      const [index, id] = point.customdata;
      const candidate = this.explorer.runs.find((run) => run.index === index).candidates[id];
      const keepsOthers = event.shiftKey || event.ctrlKey || event.metaKey;
      setTimeout(() => this.explorer.toggle(candidate, keepsOthers, "chart"));
    });
  }
}

