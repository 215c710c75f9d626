// The filter, and the unfolding of a lab that a link leads to. The report reads without either.
const FILLERS = new Set("a an and are do does for how i in is it long much my of on the to what with".split(" "));
const box = document.getElementById("filter");
const folds = [...document.querySelectorAll("details")];

const wordsOf = (text) => text.toLowerCase().split(/[^\p{L}\p{N}]+/u).filter(Boolean);
const stemOf = (word) => word.replace(/(?<=...)(ing|ed|es|s)$/, "");
const rows = [...document.querySelectorAll("tr[data-words]")].map((row) => ({
  row,
  words: wordsOf(`${row.textContent} ${row.dataset.words}`),
}));

function filter() {
  const stems = wordsOf(box.value).filter((word) => !FILLERS.has(word)).map(stemOf);
  const active = stems.length > 0;
  for (const { row, words } of rows) {
    row.hidden = !stems.every((stem) => words.some((word) => word.startsWith(stem)));
  }
  const hasRows = (part) => part.querySelector("tr[data-words]:not([hidden])") !== null;
  for (const part of document.querySelectorAll("main section, main table, details")) {
    part.hidden = active && !hasRows(part);
  }
  for (const fold of folds) fold.open = active && hasRows(fold);
  document.body.classList.toggle("filtered", active);
  const found = document.querySelectorAll(".claims tr[data-words]:not([hidden])").length;
  const count = found === 1 ? "1 row" : `${found || "No"} rows`;
  document.getElementById("found").textContent = active ? `${count} found.` : "";
}

function unfold() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (!target) return;
  if (box.value) {
    box.value = "";
    filter();
  }
  const fold = target.closest("details");
  if (fold) fold.open = true;
  (fold ?? target).scrollIntoView();
}

box.closest("label").hidden = false;
box.addEventListener("input", filter);
addEventListener("hashchange", unfold);
addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && unfold());
addEventListener("beforeprint", () => folds.forEach((fold) => (fold.open = true)));
unfold();
