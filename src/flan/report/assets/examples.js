// The dialog behind every score: prompts and outputs, beside those of the model it is measured against.

const PAGE_SIZE = 10;
const HEADLINE = "each model's dev-best";
const blocks = new Map();
const dialog = document.querySelector("dialog");
dialog.onclick = (event) => event.target === dialog && dialog.close();
let latestView; // a slow block must not draw over a newer view

function block(name) {
  if (!blocks.has(name)) {
    const bytes = Uint8Array.from(atob(document.getElementById(`block-${name}`).textContent), (c) => c.charCodeAt(0));
    blocks.set(name, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return blocks.get(name);
}

const cellsOf = (row, model) => matching(data.cells, { ...row, model, fold: row.models[model].fold }, "task", "mode", "model", "fold");

// One model's answers under one template, by item and seed. Without a template, those behind its headline score.
async function answersOf(row, model, template) {
  const group = data.groups.findIndex(([task, mode]) => task === row.task && mode === row.mode);
  const entry = row.models[model];
  const answers = new Map();
  const turns = new Map(); // two runs may use different seeds, so an item's nth answer meets the other's nth
  (await block(`${group}-index`)).forEach(([name, fold, used, seed, item, scores, cutOff, unparsed], position) => {
    if (name !== model || fold !== entry.fold || used !== (template ?? entry.template)) return;
    const rule = template === null ? entry.rule : Object.keys(scores)[0];
    const text = async () => (await block(`${group}-${Math.floor(position / data.block)}`))[position % data.block];
    const answer = { model, template: used, seed, item, rule, score: scores[rule], cutOff, text };
    turns.set(item, (turns.get(item) ?? 0) + 1);
    answers.set(`${turns.get(item)} ${item}`, { ...answer, unparsed: unparsed.includes(rule) });
  });
  return answers;
}

// Each filter sees an answer and, where there is one, the other model's answer to the same item.
function filtersFor(pairs) {
  const binary = pairs.flat().every((answer) => !answer || answer.score % 100 === 0);
  const paired = pairs.some(([, before]) => before);
  return [
    ["all", () => true],
    paired && [binary ? "fixed" : "better", (after, before) => before && after.score > before.score],
    paired && [binary ? "broke" : "worse", (after, before) => before && after.score < before.score],
    binary && ["right", (after) => after.score === 100],
    binary && ["wrong", (after) => after.score === 0],
    ["unparsed", (after) => after.unparsed],
    ["cut off", (after) => after.cutOff],
  ].filter(Boolean).map(([name, keep]) => [name, pairs.filter((pair) => keep(...pair))]);
}

function picker(name, labels, current, pick) {
  const options = labels.map((text, index) => h("option", { selected: index === current }, text));
  return h("label", name, h("select", { "aria-label": name, onchange: (event) => pick(event.target.selectedIndex) }, options));
}

async function openExamples(row, model, template = null, filter = "all", page = 0) {
  const view = (latestView = {});
  const models = Object.keys(row.models);
  if (!models.includes(model)) model = models.at(-1);
  const templates = [...(row.models[model].chosen_on_dev ? [null] : []), ...cellsOf(row, model).map((cell) => cell.template)];
  if (!templates.includes(template)) template = templates[0];
  const other = own(data.against, model);
  const before = models.includes(other) ? await answersOf(row, other, template) : new Map();
  const pairs = [...(await answersOf(row, model, template))].map(([key, answer]) => [answer, before.get(key)]);
  const filters = filtersFor(pairs);
  const [chosen, kept] = filters.find(([name]) => name === filter) ?? filters[0];
  const cards = await Promise.all(kept.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(exampleCard));
  if (view !== latestView) return;

  const tasks = matching(data.tasks, row, "mode");
  const turn = (text, to) => h("button", {
    "aria-label": text, disabled: to < 0 || to * PAGE_SIZE >= kept.length, onclick: () => openExamples(row, model, template, chosen, to),
  }, text);
  const focused = dialog.contains(document.activeElement) && document.activeElement.ariaLabel;
  fill(dialog,
    h("div.toolbar",
      h("div.row", h("h2", row.task), h("span.soft", `${row.cluster} · ${row.mode} · ${row.metric}`, rowTags(row), tag(row.exposure)),
        h("button.end", { onclick: () => dialog.close() }, "Close")),
      h("div.row",
        picker("Task", tasks.map((each) => each.task + foldNote(each)), tasks.indexOf(row), (i) => openExamples(tasks[i], model, null, chosen)),
        picker("Model", models, models.indexOf(model), (i) => openExamples(row, models[i], template, chosen)),
        picker("Template", templates.map((name) => name ?? HEADLINE), templates.indexOf(template), (i) => openExamples(row, model, templates[i], chosen))),
      h("div.row",
        h("div.tabs", filters.map(([name, found]) => h("button",
          { "aria-label": `${name} ${found.length}`, "aria-pressed": String(name === chosen), onclick: () => openExamples(row, model, template, name) },
          `${name} ${found.length.toLocaleString("en")}`))),
        h("span.end.soft.position", kept.length ? `${page * PAGE_SIZE + 1}–${page * PAGE_SIZE + cards.length} of ${kept.length.toLocaleString("en")}` : ""),
        turn("Previous", page - 1), turn("Next", page + 1))),
    h("div.examples", cards.length ? cards : h("p.soft", "No example matches.")));
  if (!dialog.open) dialog.showModal();
  if (focused) [...dialog.querySelectorAll("[aria-label]")].find((control) => control.ariaLabel === focused)?.focus();
}

async function exampleCard([after, before]) {
  const sides = await Promise.all([before, after].filter(Boolean).map(async (answer) => ({ ...answer, ...(await answer.text()) })));
  const shared = sides.every((side) => side.prompt === sides[0].prompt);
  const prompt = (side) => [h("small", "Prompt", side.shots > 0 && ` with ${count(side.shots, "exemplar")}`, side.truncated && tag("shortened", true)), h("pre.prompt", h("span", side.prompt))];
  return h("article.card",
    h("h3", `Item ${after.item}`, sides.at(-1).shots > 0 && tag(`seed ${after.seed}`)),
    shared && prompt(sides[0]),
    h("div.sides", sides.map((side) => h("div", verdictLine(side), !shared && prompt(side), replyOf(side)))));
}

function verdictLine(side) {
  const mark = side.score === 100 ? h("b.gain", "✓ right") : side.score === 0 ? h("b.loss", "✗ wrong") : h("b", fixed(side.score));
  return h("div", h("b", swatch(side.model, modelColour(side.model))), " ", mark, tag(`${side.template} · ${side.rule}`),
    side.unparsed && tag("unparsed", true), side.cutOff && tag("cut off", true));
}

function replyOf(side) {
  const prediction = side.predictions[side.rule];
  const logprobs = side.logprobs[side.rule] ?? Object.values(side.logprobs)[0];
  const samples = Array.from({ length: Math.max(side.outputs.length, side.rationales.length) }, (_, index) => [
    side.rationales.length > index && [h("small", "Reasoning"), h("pre", side.rationales[index])],
    side.outputs.length > index && [h("small", side.outputs.length > 1 ? `Output ${index + 1}` : "Output"), h("pre", side.outputs[index])],
  ]);
  const ranking = side.options.map((option, index) => h(option === prediction ? "tr.picked" : "tr",
    h("td", option, option === prediction && tag("picked"), side.answers.includes(option) && tag("expected")), h("td.num", logprobs?.[index])));
  return [
    samples[0],
    samples.length > 1 && h("details", h("summary.soft", count(samples.length - 1, "more sample")), samples.slice(1)),
    logprobs && side.rule !== "generate" ? table(["Option", ">log-probability"], ranking) : [
      prediction !== side.outputs[0] && h("div", h("span.soft", "Read as: "), prediction ?? "no answer"),
      h("div", h("span.soft", "Expected: "), side.answers.join(" | ")),
    ],
  ];
}
