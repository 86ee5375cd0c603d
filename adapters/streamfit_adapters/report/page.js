// Tables of any length, a page at a time. Data only ever reaches the page as textContent.
"use strict";
const PAGE = 10;
const byText = new Intl.Collator(undefined, { numeric: true }).compare;

function cell(row, tag, text) {
  const element = row.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function compare(a, b) {
  return Number(a) - Number(b) || byText(a, b);
}

for (const section of document.querySelectorAll(".listing")) {
  const find = (selector) => section.querySelector(selector);
  const { keys, columns, rows } = JSON.parse(find("script").textContent);
  let found = rows;
  let start = 0;

  const show = () => {
    find("tbody").replaceChildren();
    for (const values of found.slice(start, start + PAGE)) {
      const row = find("tbody").insertRow();
      values.forEach((value, i) => {
        cell(row, "td", value).className = i < keys ? "key" : value.length > 24 ? "long" : "";
      });
    }
    const [first, last, all] = [start + 1, Math.min(start + PAGE, found.length), found.length];
    find("output").textContent = all ? `${first} to ${last} of ${all.toLocaleString("en")}` : "no match";
    find(".previous").disabled = start === 0;
    find(".next").disabled = last === all;
  };

  const filter = () => {
    const wanted = find("input").value.trim().toLowerCase();
    const matches = (key) => key.toLowerCase().includes(wanted);
    found = wanted ? rows.filter((values) => values.slice(0, keys).some(matches)) : rows;
    start = 0;
    show();
  };

  const heading = find("thead").insertRow();
  columns.forEach((name, i) => {
    const th = cell(heading, "th", "");
    cell(th, "button", name).onclick = () => {
      const sign = th.ariaSort === "descending" ? 1 : -1;
      for (const other of heading.cells) other.ariaSort = null;
      th.ariaSort = sign > 0 ? "ascending" : "descending";
      rows.sort((a, b) => (a[i] === "") - (b[i] === "") || sign * compare(a[i], b[i]));
      filter();
    };
  });
  find("input").oninput = filter;
  find(".previous").onclick = () => show((start -= PAGE));
  find(".next").onclick = () => show((start += PAGE));
  find(".controls").hidden = rows.length <= PAGE;
  show();
}
