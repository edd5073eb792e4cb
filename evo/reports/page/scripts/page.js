// Put the page together, from the data in the file or else from the server's updates.

const POLL_MILLISECONDS = 900;
const GENES_AT_FIRST = 12;
const MANY_CANDIDATES = 3000;
const PAUSE_PER_REDRAW = 60; // with many candidates, drawing may take one part in this many

function unpack(packed) {
  const bytes = Uint8Array.fromBase64?.(packed) ?? Uint8Array.from(atob(packed), (it) => it.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

// The options are replaced only if they differ, which would close a list that is open.
function offer(select, options) {
  const chosen = select.value;
  if (JSON.stringify(options) === select.dataset.options) return;
  select.dataset.options = JSON.stringify(options);
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (options.some(([value]) => value === chosen)) select.value = chosen;
}

// A panel is an explorer's part of the page.
class Panel {
  constructor(explorer, verdictOf) {
    Object.assign(this, { explorer, table: new Table(explorer, verdictOf), cards: new Map(), restsUntil: 0 });
    for (const root of explorer.root.querySelectorAll("[data-plot]")) this.plot(root);
    this.find(".rung").addEventListener("change", ({ target }) => {
      explorer.scoreColumn = target.value;
      this.draw();
    });
    this.find(".unmark").addEventListener("click", () => explorer.mark([]));
    this.find(".more-genes").addEventListener("click", () => {
      this.showsAllGenes = true;
      this.draw();
    });
    this.find(".pairs").addEventListener("change", ({ target }) => {
      target.closest(".card").dataset.isChosen = true;
      this.redraw();
    });
    explorer.listeners.push(() => this.redraw());
  }

  find(selector) {
    return this.explorer.root.querySelector(selector);
  }

  plot(root) {
    return new Plot(root, this.explorer, () => SHARED_CHARTS[root.dataset.plot](this.explorer, root));
  }

  drawIfDue() {
    const began = performance.now();
    if (!this.isDue || began < this.restsUntil || this.table.isHeld) return;
    const isFirst = !this.explorer.all.length;
    this.draw();
    const isRunning = this.explorer.runs.some((run) => run.data.head?.state === "running");
    const rests = isRunning && !isFirst && this.explorer.all.length > MANY_CANDIDATES;
    this.restsUntil = rests ? began + PAUSE_PER_REDRAW * (performance.now() - began) : 0;
  }

  draw() {
    const { explorer } = this;
    this.isDue = false;
    explorer.rearrange();
    const [hasResults, genes] = [explorer.ranked.length > 0, explorer.genes];
    for (const part of explorer.root.querySelectorAll(".drawn, .toolbar")) part.hidden = !hasResults;
    for (const part of explorer.root.querySelectorAll(".paired")) part.hidden = !hasResults || genes.length < 2;
    this.find(".nothing").hidden = hasResults || explorer.runs.some((run) => !run.edition);
    const hasCurves = explorer.runs.some((run) => run.data.head?.epochs > 1);
    this.find("[data-plot=curves]").parentNode.hidden = !hasCurves;
    const rungs = explorer.columns("rung:");
    offer(this.find(".rung"), [["value", "each at its last epoch"], ...rungs.map((it) => [it, `at epoch ${labelOf(it)}`])]);
    this.find(".rung").hidden = rungs.length < 2;
    this.showLegend();
    this.showGenes(genes.length > GENES_AT_FIRST ? genes : explorer.columns("gene:"));
    this.showPairs(genes);
    this.table.draw();
    this.redraw();
  }

  redraw() {
    const { marked, ranked, sample } = this.explorer;
    const some = sample.length < ranked.length ? ` ${sample.length} of ${ranked.length.toLocaleString("en")} are drawn.` : "";
    const count = element("b", "", `${marked.size.toLocaleString("en")} marked`);
    this.find(".marks").replaceChildren(marked.size ? count : `Click or drag to mark.${some}`);
    this.find(".unmark").hidden = !marked.size;
    for (const plot of Plot.all.values()) if (plot.explorer === this.explorer) plot.refresh();
  }

  showLegend() {
    const { isComparing, runs, sample } = this.explorer;
    const present = new Set(sample.map(fateOf));
    const entries = isComparing ? runs.map((run) => [run.name, run.colour]) : [...FATES].filter(([fate]) => present.has(fate));
    this.find(".legend").replaceChildren(
      ...entries.map(([name, colour]) => {
        const swatch = element("i", "swatch");
        swatch.style.background = colour;
        return element("span", "", swatch, name);
      }),
    );
  }

  showGenes(genes) {
    const wanted = this.showsAllGenes ? genes : genes.slice(0, GENES_AT_FIRST);
    for (const column of wanted.filter((it) => !this.cards.has(it))) {
      const root = Object.assign(element("div", "plot"), { role: "img", ariaLabel: `Chart: ${labelOf(column)}` });
      Object.assign(root.dataset, { plot: "gene", column });
      this.cards.set(column, element("section", "card", element("h2", "", labelOf(column)), root));
      this.find(".genes").append(this.cards.get(column));
      this.plot(root);
    }
    for (const [column, card] of this.cards) {
      card.hidden = !wanted.includes(column);
      card.style.order = wanted.indexOf(column);
    }
    const textContent = `These explain most. Show all ${genes.length} genes`;
    Object.assign(this.find(".more-genes"), { textContent, hidden: wanted.length === genes.length || !this.explorer.ranked.length });
  }

  showPairs(genes) {
    const options = this.explorer.columns("gene:").map((column) => [column, labelOf(column).slice(0, 40)]);
    [...this.find(".pairs").children].forEach((card, index) => {
      const leading = [[0, 1], [0, 2], [1, 2]][index].map((place) => genes[place]);
      card.hidden = !leading[1];
      card.querySelectorAll("select").forEach((select, side) => {
        offer(select, options);
        if (!card.dataset.isChosen && leading[side]) select.value = leading[side];
      });
    });
  }
}

class Page {
  constructor(isLive) {
    const names = JSON.parse(document.querySelector("main").dataset.names);
    this.runs = names.map((name, index) => new Run(index, name));
    const verdictOf = isLive ? ({ run, id }) => ask(`verdict?run=${run.index}&id=${id}`) : savedVerdict;
    this.panels = [...document.querySelectorAll(".explorer")].map((root) => new Panel(new Explorer(root, this.runs), verdictOf));
    for (const run of isLive ? this.runs : []) run.controls = new Controls(run);
    this.waitingParts = new Map();
    addEventListener("pointerdown", ({ target }) => (this.held = target.closest?.("[data-part]")));
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => setTimeout(() => (this.held = null)));
    addEventListener("click", (event) => this.lookUp(event));
  }

  lookUp(event) {
    const chosen = event.target.closest?.("[data-candidate]");
    if (!chosen) return;
    event.preventDefault();
    const home = chosen.closest("[data-of], [data-run]").dataset;
    const run = this.runs[home.of ?? home.run];
    const candidate = run.candidates[chosen.dataset.candidate];
    if (!candidate) return;
    run.explorer.mark([candidate], "link");
    run.explorer.root.querySelector(".candidates").scrollIntoView({ block: "nearest" });
  }

  take({ runs, comparison }) {
    if (comparison) this.waitingParts.set(document.querySelector("[data-part=comparison]"), [comparison]);
    runs.forEach((update, index) => {
      const run = this.runs[index];
      const panel = this.panels.find(({ explorer }) => explorer === run.explorer);
      panel.isDue = run.take(update) || panel.isDue;
      for (const [name, { html, data }] of Object.entries(update.parts)) {
        const hasNewData = JSON.stringify(data) !== JSON.stringify(run.data[name]);
        if (name === "head" && data.state !== run.data.head?.state) panel.restsUntil = 0;
        panel.isDue ||= hasNewData;
        run.data[name] = data;
        this.waitingParts.set(run.root.querySelector(`[data-part=${name}]`), [html, run]);
      }
      run.controls?.show(run.data.head);
    });
    for (const [root, [html, run]] of this.waitingParts) if (root !== this.held) this.show(root, html, run);
    for (const panel of this.panels) panel.drawIfDue();
  }

  // The server has escaped this HTML. What the user had opened or scrolled to stays so.
  show(root, html, run) {
    this.waitingParts.delete(root);
    if (html !== undefined && html !== root.html) {
      const kept = [...root.querySelectorAll("details, .scrolls, pre")].map(({ open, scrollTop }) => ({ open, scrollTop }));
      root.innerHTML = root.html = html;
      root.querySelectorAll("details, .scrolls, pre").forEach((it, place) => Object.assign(it, kept[place]));
      Plot.dropDetached();
    }
    for (const plot of root.querySelectorAll("[data-plot]")) {
      if (!Plot.all.has(plot)) new Plot(plot, run.explorer, () => CHARTS_OF_A_RUN[plot.dataset.plot](run, plot));
    }
  }

  async follow(first) {
    const offline = document.querySelector(".offline");
    for (let asked = first; ; asked = null) {
      let hasMore = false;
      try {
        if (asked || !document.hidden) {
          const seen = JSON.stringify(this.runs.map(({ edition, version }) => [edition, version]));
          const updates = await (asked ?? ask(`updates?seen=${encodeURIComponent(seen)}`));
          this.take(updates);
          hasMore = updates.runs.some((update) => update.has_more && update.columns);
          offline.hidden = true;
        }
      } catch (error) {
        const isSaid = error instanceof RangeError;
        offline.textContent = `This page is not up to date: ${isSaid ? error.message : "evoladder watch does not answer."}`;
        offline.hidden = false;
        if (!isSaid && !(error instanceof TypeError && /fetch|load/i.test(error.message))) console.error(error);
      }
      await new Promise((resolve) => setTimeout(resolve, hasMore ? 0 : POLL_MILLISECONDS));
    }
  }
}

const VERDICTS_A_CHUNK = 1000;

async function savedVerdict({ run, id }) {
  const chunk = Math.floor(id / VERDICTS_A_CHUNK);
  if (typeof run.verdicts[chunk] === "string") run.verdicts[chunk] = unpack(run.verdicts[chunk]).json();
  return (await run.verdicts[chunk])[id % VERDICTS_A_CHUNK];
}

async function start() {
  const packed = document.getElementById("packed").dataset;
  const first = packed.runs ? null : ask("updates"); // the server works on it while Plotly loads
  first?.catch(() => {}); // `follow` reports that
  const [library, runs] = await Promise.all([unpack(packed.library).text(), packed.runs && unpack(packed.runs).json()]);
  document.head.append(element("script", "", library));
  const page = new Page(!runs);
  if (runs) page.take({ runs });
  else page.follow(first);
}

start();
