// Sorting, filtering, printing and downloads for report.html, in which this script is embedded.
const collator = new Intl.Collator("en", { numeric: true });

function sort(heading, direction) {
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction);
  const sign = direction === "ascending" ? 1 : -1;
  const body = heading.closest("table").tBodies[0];
  const numeric = heading.classList.contains("number");
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: numeric ? cell.dataset.v?.replace("inf", "Infinity") : cell.textContent.trim() };
  });
  // Blanks go last in both directions.
  keyed.sort((a, b) => {
    if (!a.key || !b.key) return Number(!a.key) - Number(!b.key);
    return sign * (numeric ? a.key - b.key : collator.compare(a.key, b.key));
  });
  body.replaceChildren(...keyed.map(({ row }) => row));
}

// "n=1,000, dsl (aipw)" has the words n=1000, dsl and aipw.
const words = (text) => text.toLowerCase().replace(/(?<=\d),(?=\d{3}\b)/g, "")
  .replace(/(?<=\w)\s*=\s*/g, "=").split(/[\s,;()[\]"']+/).filter(Boolean);
const wordsOfRows = new WeakMap();

function wordsOf(row) {
  if (!wordsOfRows.has(row)) {
    const whole = words([...row.cells].map((cell) => cell.textContent).join(" , "));
    wordsOfRows.set(row, whole.flatMap((word) => [word, ...word.split("=")]));
  }
  return wordsOfRows.get(row);
}

// A row must match every term: a whole word, or the start of one if the term ends in * or =.
function filter(box) {
  const details = box.closest("details");
  const tests = words(box.value).map((term) => /[*=]$/.test(term)
    ? (word) => word.startsWith(term.replace(/\*$/, "")) : (word) => word === term);
  const rows = [...details.querySelector("tbody").rows];
  for (const row of rows) row.hidden = !tests.every((test) => wordsOf(row).some(test));
  const shown = rows.filter((row) => !row.hidden).length.toLocaleString("en");
  const all = rows.length.toLocaleString("en");
  details.querySelector("output").textContent =
    tests.length ? `${shown} of ${all} rows match “${box.value.trim()}”` : `${all} rows`;
}

// What the reader has opened, typed and sorted lives in the history, so that Back restores it.
const collapsibles = [...document.querySelectorAll("details")];
let openBeforePrint = null;

function remember() {
  if (openBeforePrint) return;
  const states = collapsibles.map((details) => {
    const heading = details.querySelector("th[aria-sort]");
    const order = heading && [heading.cellIndex, heading.getAttribute("aria-sort")];
    return [details.id, { open: details.open, typed: details.querySelector("input")?.value, order }];
  });
  history.replaceState({ collapsibles: Object.fromEntries(states) }, "");
}

for (const details of collapsibles) {
  const box = details.querySelector("input");
  const headings = [...details.querySelectorAll("th")];
  const earlier = history.state?.collapsibles?.[details.id];
  if (earlier) {
    details.open = earlier.open;
    if (earlier.order && headings[earlier.order[0]]) sort(headings[earlier.order[0]], earlier.order[1]);
    if (box && earlier.typed) {
      box.value = earlier.typed;
      filter(box);
    }
  }
  details.addEventListener("toggle", remember);
  box?.addEventListener("input", () => { filter(box); remember(); });
  for (const heading of headings) {
    heading.addEventListener("click", () => {
      sort(heading, heading.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending");
      remember();
    });
  }
}
addEventListener("hashchange", remember);

addEventListener("beforeprint", () => {
  openBeforePrint ??= collapsibles.map((details) => details.open);
  for (const details of collapsibles) details.open = true;
});
addEventListener("afterprint", () => {
  collapsibles.forEach((details, i) => { details.open = openBeforePrint?.[i] ?? details.open; });
  openBeforePrint = null;
});

// Each naming column sticks where the one before it ends.
const widths = new ResizeObserver((entries) => {
  for (const table of new Set(entries.map(({ target }) => target.closest("table")))) {
    let left = 0;
    for (const heading of table.querySelectorAll("th.naming")) {
      table.style.setProperty(`--left-${heading.cellIndex + 1}`, `${left}px`);
      left += heading.getBoundingClientRect().width;
    }
  }
});
for (const heading of document.querySelectorAll("th.naming")) widths.observe(heading);

// A figure's bytes are in the page once, in its image. A table's files are compressed.
for (const link of document.querySelectorAll("figure a[download]")) {
  link.href = link.closest("figure").querySelector("img").src;
}
for (const link of document.querySelectorAll("a[data-gzip]")) {
  const bytes = Uint8Array.from(atob(link.dataset.gzip), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  new Response(stream).blob().then((file) => { link.href = URL.createObjectURL(file); });
}
