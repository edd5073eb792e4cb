// The controls of a live page. An order is the text that the same command would take in a shell.

async function ask(address, options) {
  const reply = await fetch(address, options);
  const content = await reply.json().catch(() => ({ message: "the server refuses this address" }));
  if (!reply.ok) throw new RangeError(content.message);
  return content;
}

function asDuration(seconds) {
  const [unit, size] = TIME_UNITS.find(([, size]) => seconds >= size && seconds % size === 0) ?? ["s", 1];
  return `${seconds / size}${unit[0]}`;
}

class Controls {
  constructor(run) {
    Object.assign(this, { run, root: run.root.querySelector(".controls") });
    this.limits = [...this.root.querySelectorAll("[data-order=set] input")];
    this.root.addEventListener("submit", (event) => {
      event.preventDefault();
      return event.target.dataset.order === "set" ? this.set() : this.add(event.target.candidate);
    });
    run.root.addEventListener("click", ({ target }) => {
      if (target.dataset.stop !== undefined) this.stop(Number(target.dataset.stop) || null);
    });
  }

  // A field that the user has changed keeps what was typed.
  show({ state, limits }) {
    for (const field of this.limits) {
      const [value, isTouched] = [limits[field.name], field.value !== field.defaultValue];
      const text = value === null ? "" : field.name === "time" ? asDuration(value) : String(value);
      if (text === field.defaultValue) continue;
      field.defaultValue = text;
      if (!isTouched) field.value = text;
    }
    this.root.querySelector("[data-stop]").disabled = state !== "running";
  }

  async set() {
    const changed = this.limits.filter((field) => field.value !== field.defaultValue);
    const words = changed.map(({ name, value }) => `${name}=${value.replace(/\s/g, "") || "none"}`);
    if (await this.give({ kind: "set", text: words.join(" ") })) {
      for (const field of changed) field.defaultValue = field.value;
    }
  }

  async add(field) {
    if (await this.give({ kind: "add", text: field.value })) field.value = "";
  }

  stop(job) {
    const question = job ? `Give up job ${job} for good?` : "Stop the search? It can be resumed.";
    if (confirm(question)) this.give({ kind: "stop", job });
  }

  async give(order) {
    const said = this.root.querySelector(".said");
    const body = JSON.stringify({ run: this.run.index, ...order });
    try {
      said.textContent = (await ask("orders", { method: "POST", body })).message;
      said.classList.remove("refused");
      return true;
    } catch (error) {
      said.textContent = `Not done: ${error.message}`;
      said.classList.add("refused");
      return false;
    }
  }
}

