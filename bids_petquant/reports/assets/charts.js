// Draws the charts that charts.py describes, as SVG.

// Okabe and Ito's colours, then grey.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b52ab", "#222222", "#98a1ab"];
const ROW_WIDTH = 1040;
const PLOT_HEIGHT = 215;
const LETTER_WIDTH = 6.4;
const LONGEST_CATEGORY = 26;

function startCharts(box, { charts, choices, chosen }) {
  const panels = html("div", { class: "charts" });
  const columns = [0, 1, 2, 4].includes(charts.filter((chart) => !chart.wide).length) ? 2 : 3;
  panels.style.setProperty("--columns", columns);
  const show = (choice) =>
    panels.replaceChildren(...charts.map((c) => drawChart(c, choice, c.wide ? ROW_WIDTH : ROW_WIDTH / columns)));
  show(chosen);
  if (choices.length) box.append(chooser(box, choices, chosen, show));
  box.append(panels);
}

// A menu that the rows of the tables beside it work too.
function chooser(box, choices, chosen, show) {
  const select = menu("What the charts show", choices, chosen);
  const rows = [...(box.closest("details, section")?.querySelectorAll("tbody tr") ?? [])]
    .map((row) => [row, choices.indexOf(row.cells[0].textContent.trim())])
    .filter(([, choice]) => choice >= 0);
  const choose = (wanted) => {
    select.selectedIndex = (wanted + choices.length) % choices.length;
    for (const [row, choice] of rows) row.classList.toggle("chosen", choice === select.selectedIndex);
    show(select.selectedIndex);
  };
  select.onchange = () => choose(select.selectedIndex);
  for (const [row, choice] of rows) {
    row.classList.add("choice");
    row.classList.toggle("chosen", choice === chosen);
    row.addEventListener("click", () => choose(choice));
  }
  const step = (label, symbol, by) => {
    const button = html("button", { "aria-label": label }, symbol);
    button.onclick = () => choose(select.selectedIndex + by);
    return button;
  };
  return html("div", { class: "controls" }, step("Previous", "‹", -1), step("Next", "›", 1), select);
}

// A series as a list of points, with null for a gap.
function pointsOf(series, choice, logX) {
  const [x, y, low, high] = [series.x, series.y, series.low ?? [], series.high ?? []].map((values) =>
    Array.isArray(values[0]) ? values[choice] : values,
  );
  return x.map((_, i) =>
    x[i] === null || y[i] === null || (logX && x[i] <= 0)
      ? null
      : { x: x[i], y: y[i], low: low[i] ?? y[i], high: high[i] ?? y[i], name: series.names[i] },
  );
}

// The position of a value between two pixels, and the ticks to mark.
function makeAxis(values, from, to, { log = false, categories = [] }) {
  const warp = log ? Math.log10 : (value) => value;
  let low = values.reduce((least, value) => Math.min(least, warp(value)), Infinity);
  let high = values.reduce((most, value) => Math.max(most, warp(value)), -Infinity);
  if (!values.length) [low, high] = [0, 1];
  const margin = 0.04 * (high - low) || 0.1 * Math.abs(high) || 1;
  [low, high] = categories.length ? [-0.6, categories.length - 0.4] : [low - margin, high + margin];
  let ticks = roundTicks(low, high, Math.abs(to - from) / (from < to ? 70 : 42));
  if (log) {
    const decades = Array.from({ length: Math.ceil(high) - Math.floor(low) }, (_, i) => 10 ** (Math.floor(low) + i));
    ticks = decades.flatMap((decade) => (high - low > 2.5 ? [1] : [1, 2, 5]).map((factor) => factor * decade));
    ticks = ticks.filter((tick) => warp(tick) >= low && warp(tick) <= high);
  }
  const every = Math.ceil((categories.length * 13) / Math.abs(to - from));
  return {
    at: (value) => +(from + ((warp(value) - low) / (high - low)) * (to - from)).toFixed(1),
    ticks: categories.length
      ? categories.map((name, i) => [i, name]).filter(([i]) => i % every === 0)
      : ticks.map((tick) => [tick, log ? shortNumber(tick) : tickLabel(tick, ticks)]),
  };
}

function drawChart(chart, choice, width) {
  const series = chart.series.map((one) => ({ ...one, points: pointsOf(one, choice, chart.log_x) }));
  const points = series.flatMap((one) => one.points).filter(Boolean);
  const rules = chart.rules
    .map((rule) => ({ ...rule, value: Array.isArray(rule.value) ? rule.value[choice] : rule.value }))
    .filter((rule) => rule.value !== null);
  const ruled = (axis) => rules.filter((rule) => rule.axis === axis).map((rule) => rule.value);

  const categories = chart.categories.map((name) =>
    name.length > LONGEST_CATEGORY ? `${name.slice(0, LONGEST_CATEGORY - 1)}…` : name,
  );
  const longest = LETTER_WIDTH * Math.max(0, ...categories.map((name) => name.length));
  const slanted = longest * categories.length > width - 80;
  const [top, bottom, right] = [8, 8 + PLOT_HEIGHT, width - 14];
  const ys = [...points.flatMap((p) => [p.y, p.low, p.high]), ...ruled("y"), ...(chart.y_from_zero ? [0] : [])];
  const y = makeAxis(ys, bottom, top, {});
  const tickWidth = LETTER_WIDTH * Math.max(3, ...y.ticks.map(([, text]) => text.length));
  const left = Math.max(30 + tickWidth, slanted ? 0.6 * longest : 0);
  const x = makeAxis([...points.map((p) => p.x), ...ruled("x")], left, right, { log: chart.log_x, categories });
  const height = bottom + (slanted ? 0.72 * longest + 14 : 20) + (chart.x_label ? 22 : 4);

  const label = (text, atX, atY, anchor, turn = 0, kind = "tick") =>
    svg("text", { transform: `translate(${atX} ${atY}) rotate(${turn})`, "text-anchor": anchor, class: kind }, text);
  const across = (value, kind) => svg("path", { d: `M${left} ${y.at(value)}H${right}`, class: kind });
  const upright = (value, kind) => svg("path", { d: `M${x.at(value)} ${top}V${bottom}`, class: kind });
  const drawRule = ({ axis, value, label: text }) =>
    axis === "x"
      ? [upright(value, "rule"), label(text, x.at(value) + 4, bottom - 6, "start", 0, "remark")]
      : [across(value, "rule"), label(text, right - 2, y.at(value) + (y.at(value) < 24 ? 13 : -4), "end", 0, "remark")];
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${chart.y_label} against ${chart.x_label}` },
    ...y.ticks.flatMap(([value, text]) => [across(value, "grid"), label(text, left - 6, y.at(value) + 4, "end")]),
    ...x.ticks.flatMap(([value, text]) => [
      upright(value, "grid"),
      slanted ? label(text, x.at(value) + 3, bottom + 12, "end", -45) : label(text, x.at(value), bottom + 16, "middle"),
    ]),
    svg("path", { d: `M${left} ${top}V${bottom}H${right}`, class: "axis" }),
    label(chart.x_label, (left + right) / 2, height - 6, "middle", 0, "name"),
    label(chart.y_label, left - tickWidth - 16, (top + bottom) / 2, "middle", -90, "name"),
    ...series.map((one) => drawSeries(one, x, y)),
    ...rules.flatMap(drawRule),
    points.length ? "" : label("No values", (left + right) / 2, (top + bottom) / 2, "middle", 0, "remark"),
  );
  const keys = series
    .filter((one) => one.label && one.points.some(Boolean))
    .map((one) => html("span", {}, html("i", { class: one.style, style: `color:${COLOURS[one.colour]}` }), one.label));
  const legend = html("div", { class: "legend" }, ...keys);
  return html("div", { class: chart.wide ? "chart wide" : "chart" }, html("h5", {}, chart.title), picture, legend);
}

function drawSeries({ points, style, colour }, x, y) {
  const group = svg("g", { class: style, color: COLOURS[colour] });
  if (style === "line" || style === "dashed") {
    const steps = points.map((p, i) => (p ? `${points[i - 1] ? "L" : "M"}${x.at(p.x)} ${y.at(p.y)}` : ""));
    group.append(svg("path", { d: steps.join("") }));
  }
  for (const p of points.filter(Boolean)) {
    if (p.low !== p.high) group.append(svg("path", { d: `M${x.at(p.x)} ${y.at(p.low)}V${y.at(p.high)}`, class: "bar" }));
    if (style !== "points" && style !== "open") continue;
    const tip = `${p.name ? `${p.name}: ` : ""}${shortNumber(p.x, 4)}, ${shortNumber(p.y, 4)}`;
    const radius = points.length > 200 ? 1.6 : 2.8;
    group.append(svg("circle", { cx: x.at(p.x), cy: y.at(p.y), r: radius }, svg("title", {}, tip)));
  }
  return group;
}
