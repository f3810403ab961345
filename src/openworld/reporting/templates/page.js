// Adds sorting by column and the choice of methods. The page is complete without it.
(() => {
  const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];
  const collator = new Intl.Collator("en", { numeric: true });

  // Returns a cell's number or text, or null if it has neither.
  function getSortKey(cell) {
    if ("value" in cell.dataset) return Number(cell.dataset.value);
    return cell.classList.contains("none") ? null : cell.firstChild?.textContent || null;
  }

  // Cycles through the column's first direction, the opposite one and the original order. Empty cells stay last.
  function sortByColumn(header, originalRows) {
    const table = header.closest("table");
    const entries = originalRows.map(row => ({ row, key: getSortKey(row.cells[header.cellIndex]) }));
    const isNumeric = entries.some(entry => typeof entry.key === "number");
    const directions = isNumeric ? ["descending", "ascending"] : ["ascending", "descending"];
    const direction = directions[directions.indexOf(header.getAttribute("aria-sort")) + 1];
    for (const other of selectAll("[aria-sort]", table)) other.removeAttribute("aria-sort");
    if (direction) {
      header.setAttribute("aria-sort", direction);
      const sign = direction === "ascending" ? 1 : -1;
      entries.sort(({ key: first }, { key: second }) => {
        if (first === null || second === null) return (first === null) - (second === null);
        return sign * (isNumeric ? first - second : collator.compare(first, second));
      });
    }
    table.tBodies[0].append(...entries.map(entry => entry.row));
  }

  for (const table of selectAll("table")) {
    const originalRows = [...table.tBodies[0].rows];
    for (const heading of selectAll(".heading", table)) {
      const button = Object.assign(document.createElement("button"), { className: "heading", title: "Sort" });
      button.append(...heading.childNodes);
      button.addEventListener("click", () => sortByColumn(button.closest("th"), originalRows));
      heading.replaceWith(button);
    }
  }

  const checkboxes = selectAll("#method-filter input");
  function applyFilter() {
    const hiddenMethods = new Set(checkboxes.filter(box => !box.checked).map(box => box.value));
    for (const element of selectAll("[data-method]")) element.hidden = hiddenMethods.has(element.dataset.method);
    document.getElementById("method-count").textContent = checkboxes.length - hiddenMethods.size;
  }
  for (const box of checkboxes) box.addEventListener("change", applyFilter);
  for (const button of selectAll("#method-filter button")) {
    button.addEventListener("click", () => {
      for (const box of checkboxes) box.checked = button.value === "all";
      applyFilter();
    });
  }
  for (const element of selectAll(".needs-script")) element.hidden = false;
})();
