// Sorting and filtering of tables.

const ROWS_WITHOUT_FILTER = 12;
const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

function startTable(box) {
  const table = box.querySelector("table");
  for (const heading of table.tHead.rows[0].cells) heading.onclick = () => sortBy(table, heading);
  const rows = [...table.tBodies[0].rows];
  if (rows.length <= ROWS_WITHOUT_FILTER) return;
  const filter = html("input", { type: "search", placeholder: `Filter ${rows.length} rows`, "aria-label": "Filter" });
  filter.oninput = () => {
    const wanted = filter.value.toLowerCase();
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
  };
  box.prepend(html("div", { class: "controls" }, filter));
}

// Missing values come last in both directions.
function sortBy(table, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = heading.matches(".text") ? NATURAL_ORDER.compare : (a, b) => a - b;
  const keyed = [...table.tBodies[0].rows].map((row) => [row.cells[heading.cellIndex].textContent.trim(), row]);
  keyed.sort(([a], [b]) => (a === "n/a") - (b === "n/a") || sign * compare(a, b));
  for (const [, row] of keyed) table.tBodies[0].append(row);
}
