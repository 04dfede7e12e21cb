// The answer, the heat map and the table of tasks.

const VERDICTS = { gain: "better", loss: "worse", unclear: "no clear change" };
const EXPOSURES = {
  "held-out": "Held out of tuning",
  unknown: "Not known whether tuning saw them",
  "held-in": "Held in: tuning saw these clusters",
};
const compared = data.models.filter((model) => data.tasks.some((row) => own(row.models, model)?.gain));
const gainOf = (row, model) => own(row.models, model)?.gain;
const foldNote = (row) => row.heading.slice(row.cluster.length);
const rowTags = (row) => [row.generated && tag("generated", true)];
const tasksOf = (cluster) => matching(data.tasks, cluster, "mode", "exposure", "cluster", "fold");
const heading = (exposure, span) => h("tr.heading", h("th", { colspan: span }, EXPOSURES[exposure]));

// A mean can rest on less than its row suggests.
function caveats(row, model) {
  const entry = row.models[model];
  return [
    !entry.complete && tag("fewer tasks", true),
    compared.includes(model) && entry.exposure !== row.exposure && tag(`exposure ${entry.exposure}`, true),
  ];
}

function answerSection() {
  const exposures = Object.keys(EXPOSURES).filter((exposure) => matching(data.overall, { exposure }, "exposure").length);
  const withGains = (exposure) => data.overall.some((row) => row.exposure === exposure && compared.some((model) => gainOf(row, model)));
  const exposure = exposures.find(withGains) ?? exposures[0];
  const rows = matching(data.overall, { exposure }, "exposure");
  const reach = reachOf(rows.flatMap((row) => compared.map((model) => gainOf(row, model))));
  const tuning = data.runs.length === 1 && compared.length > 0 && data.models[0] === "base";
  const title = data.runs.length > 1 ? `How ${data.runs.length > 2 ? "do" : "does"} ${listed(data.runs.slice(1))} compare with ${data.runs[0]}?`
    : tuning ? "Did tuning help on unseen clusters?" : `How well did ${listed(data.models)} do?`;
  const model = data.configs[data.runs[0]]?.recipe?.model;
  return h("section", { id: "answer" },
    h("h1", title),
    tuning && exposure !== "held-out" && h("p.lead", "This run cannot say: no held-out cluster was scored for both models. On the others:"),
    compared.map((name) => answerSentence(name, rows, tuning && exposure === "held-out")),
    h("p.soft", data.runs.length === 1 && model && `${model} · `, `${EXPOSURES[exposure]}: `, unique(rows.flatMap((row) => row.clusters)).join(", "),
      rows.some((row) => row.generated) && tag("includes generated tasks", true)),
    h("div.grid", rows.map((row) => answerCard(row, reach))),
    data.notes.length > 0 && h("ul.notes", data.notes.map((note) => h("li", note))));
}

function answerSentence(model, rows, answersQuestion) {
  const modes = (verdict) => rows.filter((row) => gainOf(row, model)?.verdict === verdict).map((row) => row.mode);
  const found = Object.keys(VERDICTS).filter((verdict) => modes(verdict).length);
  const words = { gain: "better", loss: "worse", unclear: "not clearly different" };
  const short = found.includes("gain") ? (found.length > 1 ? "In part. " : "Yes. ") : found.includes("loss") ? "No. " : "Not clearly. ";
  const known = rows.every((row) => (own(row.models, model) ?? row).exposure === row.exposure);
  return found.length > 0 && h("p.lead", answersQuestion && known && h("b", short), `Against ${data.against[model]}, ${model} is `,
    found.map((verdict, index) => [index > 0 && "; ", h(`b.${verdict}`, words[verdict]), ` in ${listed(modes(verdict))}`]),
    rows.some((row) => row.clusters.length > 1) && ", on average", ".");
}

function answerCard(row, reach) {
  const gaining = compared.filter((model) => gainOf(row, model));
  function result(model) {
    const { gain, ...entry } = row.models[model];
    if (!gain) return h("div.result", h("div.big", fixed(entry.score), h("span", model)), h("small", `95% interval ${range(entry)}`));
    return h("div.result",
      h(`div.big.${gain.verdict}`, signed(gain.score), h("span", VERDICTS[gain.verdict])),
      h("div", `${data.against[model]} ${fixed(gain.before)} → ${model} ${fixed(gain.after)}`, caveats(row, model)),
      h("div.row", whisker(gain, reach, 110), h("small", `95% interval ${range(gain, signed)}`)),
      entry.instructions?.gain && h("small", `On instruction templates alone: ${signed(entry.instructions.gain.score)}`),
      row.clusters.length > 1 && ["gain", "loss"].map((verdict) => clustersWith(verdict, model)));
  }
  // The mean must not hide a cluster that went the other way.
  function clustersWith(verdict, model) {
    const found = matching(data.clusters, row, "mode", "exposure").filter((each) => gainOf(each, model)?.verdict === verdict);
    return found.length > 0 && h(`small.${verdict}`, `${verdict === "gain" ? "Better" : "Worse"} on ${listed(unique(found.map((each) => each.cluster)))}`);
  }
  const size = `${count(row.clusters.length, "cluster")}, ${count(row.tasks.length, "task")}`;
  return h("div.card", h("h3", row.mode, h("small", size, row.majority !== null && ` · majority answer scores ${fixed(row.majority)}`)),
    (gaining.length ? gaining : Object.keys(row.models)).map(result));
}

function heatSection() {
  const explanation = compared.length
    ? "Gain in points, with the scores before and after. A bold gain has a 95% interval that excludes zero."
    : "Mean score of each cluster's tasks, with its 95% interval.";
  return section("Clusters", "Clusters by mode", `${explanation} Select a cell to see its examples.`,
    tabbed(compared.length ? compared : data.models, heatTable));
}

function heatTable(model) {
  const largest = Math.max(10, ...data.clusters.map((row) => Math.abs(gainOf(row, model)?.score ?? 0)));
  function cell(row) {
    const entry = row && own(row.models, model);
    if (!entry) return h("td.soft", "–");
    const { gain } = entry;
    const background = gain ? tint(`var(--${gain.score < 0 ? "loss" : "gain"})`, (0.5 * Math.abs(gain.score)) / largest)
      : tint("var(--c1)", compared.length ? 0 : entry.score / 200);
    const open = "cluster" in row ? { onclick: () => openExamples(tasksOf(row)[0], model) } : { disabled: true };
    return h("td", h("button", open, { style: { background, fontWeight: gain?.verdict === "unclear" ? 400 : 700 } }, gain
      ? [{ title: `95% interval ${range(gain, signed)}` }, signed(gain.score), h("small", `${fixed(gain.before)} → ${fixed(gain.after)}`)]
      : [fixed(entry.score), h("small", range(entry))]));
  }
  const line = (selector, name, rows) => h(selector, h("th", name), data.modes.map((mode) => cell(rows.find((row) => row.mode === mode))));
  const lines = Object.keys(EXPOSURES).map((exposure) => {
    const clusters = Map.groupBy(matching(data.clusters, { exposure }, "exposure"), (row) => row.heading);
    return clusters.size > 0 && [
      heading(exposure, data.modes.length + 1),
      [...clusters].map(([name, rows]) => line("tr", [name, rowTags(rows[0])], rows)),
      clusters.size > 1 && line("tr.mean", "Mean of clusters", matching(data.overall, { exposure }, "exposure")),
    ];
  });
  return h("div.card", table(["", ...data.modes], lines, "table.heat"));
}

function taskSection() {
  const onDev = data.tasks.some((row) => Object.values(row.models).some((entry) => entry.chosen_on_dev));
  const explanation = [
    onDev && "Each model gets the template and scoring rule that did best for it on dev rows, plain prompts included. ",
    compared.length > 0 && "Gains are paired by item. ",
    "Ranges are 95% intervals. Select a score to see its examples.",
  ];
  return section("Tasks", "Scores and gains by task", explanation, tabbed(data.modes, taskTable));
}

function taskTable(mode) {
  const reach = reachOf(matching(data.tasks, { mode }, "mode").flatMap((row) => compared.map((model) => gainOf(row, model))));
  const gainHeaders = (model) => [`>${model} − ${data.against[model]}`, ""];
  const headers = ["Task", ">Items", ">Chance", ">Majority", ...data.models.map((model) => `>${model}`), ...compared.flatMap(gainHeaders)];
  function score(row, model) {
    const entry = own(row.models, model);
    if (!entry) return h("td.num.soft", "–");
    const figures = [h("b", fixed(entry.score)), caveats(row, model), h("small", range(entry))];
    if (!("task" in row)) return h("td.num", figures);
    const title = `${entry.template === null ? "Mean over templates" : `${entry.template}, ${entry.rule}`}; ${count(entry.n, "item")}`;
    return h("td.num", h("button.open", { title, onclick: () => openExamples(row, model) }, figures));
  }
  const gain = (found) => (found
    ? [h(`td.num.${found.verdict}`, h("b", signed(found.score)), h("small", range(found, signed))), h("td.plot", whisker(found, reach, compared.length > 1 ? 72 : 200))]
    : [h("td.num.soft", "–"), h("td")]);
  const line = (row, ...name) => h("task" in row ? "tr" : "tr.mean", h("th", name),
    h("td.num.soft", compact(Object.values(row.models).at(-1).n)), h("td.num.soft", fixed(row.chance)), h("td.num.soft", fixed(row.majority)),
    data.models.map((model) => score(row, model)), compared.map((model) => gain(gainOf(row, model))));
  const taskLine = (row) => line(row, row.task, rowTags(row),
    Object.values(row.models).some((entry) => entry.template === null) && tag("mean of templates", true),
    h("small", `${row.heading} · ${row.metric}`));
  const lines = matching(data.overall, { mode }, "mode").map((overall) => {
    const clusters = matching(data.clusters, overall, "mode", "exposure");
    return [
      heading(overall.exposure, headers.length),
      clusters.map((row) => [tasksOf(row).map(taskLine), row.tasks.length > 1 && line(row, `${row.cluster} mean${foldNote(row)}`)]),
      clusters.length > 1 && line(overall, "Mean of clusters"),
    ];
  });
  return h("div.card", table(headers, lines, "table.tight"));
}
