// What the widgets share. Text enters the page only as text nodes, never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function menu(label, names, chosen) {
  const select = html("select", { "aria-label": label }, ...names.map((name) => html("option", {}, name)));
  select.selectedIndex = chosen;
  return select;
}

function shortNumber(value, digits = 3) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return (size && (size < 1e-4 || size >= 1e6) ? rounded.toExponential() : String(rounded)).replace(/^-/, "−");
}

// About `count` round values between two limits.
function roundTicks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 1.3 >= rough);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

// Ticks of one axis have the same number of decimals.
function tickLabel(tick, ticks) {
  const decimals = -Math.floor(Math.log10(ticks[1] - ticks[0]) + 1e-6);
  return decimals > 0 && decimals < 7 && tick ? tick.toFixed(decimals).replace("-", "−") : shortNumber(tick, 6);
}

// A widget that fails leaves a note, and the others are still drawn.
async function startWidgets(kinds) {
  for (const box of document.querySelectorAll("[data-widget]")) {
    try {
      const data = box.querySelector("script");
      await kinds[box.dataset.widget](box, data && JSON.parse(data.textContent));
    } catch (error) {
      box.append(html("p", { class: "failure" }, `This figure could not be drawn: ${error}`));
      console.error(error);
    }
  }
  addEventListener("hashchange", showTarget);
  showTarget();
  document.body.dataset.ready = "true";
}

// Drawing moves what a link points to, which may also be folded away.
function showTarget() {
  const target = document.querySelector(":target");
  if (!target) return;
  if (target.matches("details")) target.open = true;
  target.scrollIntoView();
}
