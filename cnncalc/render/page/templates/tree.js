"use strict";
// Rows arrive flat, each followed by its children. Without this script they all show.
for (const section of document.querySelectorAll(".tree")) {
  const body = section.querySelector("tbody");
  const headers = [...section.querySelectorAll("th")];
  const root = { children: [], isOpen: true };
  const ancestors = [root];
  const branches = [...body.rows].map((row, order) => {
    const level = Number(row.dataset.level);
    const toggle = row.querySelector("button");
    const branch = { row, order, toggle, children: [], isOpen: level < Number(section.dataset.depth) };
    ancestors[level - 1].children.push(branch);
    ancestors[level] = branch;
    toggle?.addEventListener("click", () => {
      branch.isOpen = !branch.isOpen;
      show(root, true);
    });
    return branch;
  });

  function show(parent, isVisible) {
    for (const branch of parent.children) {
      branch.row.hidden = !isVisible;
      branch.toggle?.setAttribute("aria-expanded", branch.isOpen);
      show(branch, isVisible && branch.isOpen);
    }
  }

  // Children stay under their parent, and are sorted among themselves.
  function arrange(parent, compare) {
    parent.children.sort((a, b) => compare(a, b) || a.order - b.order);
    for (const branch of parent.children) {
      body.append(branch.row);
      arrange(branch, compare);
    }
  }

  function comparison(column, isFigure, sign) {
    const collator = new Intl.Collator(undefined, { numeric: true });
    return (a, b) => {
      const [left, right] = [a.row.cells[column], b.row.cells[column]];
      if (!isFigure) return sign * collator.compare(left.textContent, right.textContent);
      const [x, y] = [left.dataset.key, right.dataset.key];
      if (x === undefined || y === undefined) return (x === undefined) - (y === undefined); // no figure: last
      return sign * (x - y);
    };
  }

  headers.forEach((header, column) => {
    const isFigure = header.classList.contains("figure");
    const turns = isFigure ? ["descending", "ascending"] : ["ascending", "descending"];
    header.addEventListener("click", () => {
      const direction = turns[turns.indexOf(header.getAttribute("aria-sort")) + 1]; // then running order again
      for (const other of headers) other.removeAttribute("aria-sort");
      if (direction) header.setAttribute("aria-sort", direction);
      arrange(root, direction ? comparison(column, isFigure, direction === "ascending" ? 1 : -1) : () => 0);
    });
  });

  for (const button of section.querySelectorAll("[data-unfold]")) {
    button.addEventListener("click", () => {
      for (const branch of branches) branch.isOpen = Boolean(button.dataset.unfold);
      show(root, true);
    });
  }
  section.querySelector(".controls").hidden = false;
  show(root, true);
}
