"use strict";

// Below this scale the labels of a graph cannot be read.
const SMALLEST_READABLE = 0.6;

function choose(elements, chosen) {
  for (const element of elements) element.classList.toggle("chosen", element === chosen);
}

// Scroll one pane only: scrollIntoView would move the page too.
function reveal(pane, element) {
  const outer = pane.getBoundingClientRect(), inner = element.getBoundingClientRect();
  if (inner.top < outer.top + 24 || inner.bottom > outer.bottom)
    pane.scrollTop += inner.top - outer.top - Math.max(outer.height - inner.height, 0) / 2;
  if (inner.left < outer.left || inner.right > outer.right)
    pane.scrollLeft += inner.left - outer.left - Math.max(outer.width - inner.width, 0) / 2;
}

function showView(article, position) {
  const buttons = article.querySelectorAll("nav button"), views = article.querySelectorAll("pre");
  const shown = views[position] ?? views[0];
  if (shown.dataset.text) shown.textContent = document.getElementById(shown.dataset.text).content.textContent;
  for (const view of views) view.hidden = view !== shown;
  choose(buttons, buttons[position] ?? buttons[0]);
}

function setUpZoom(pane, svg, buttons) {
  const { width, height } = svg.viewBox.baseVal;
  const fitting = () => (pane.clientWidth - 16) / width;
  let scale = 1;
  function zoomTo(wanted) {
    const x = (pane.scrollLeft + pane.clientWidth / 2) / scale, y = (pane.scrollTop + pane.clientHeight / 2) / scale;
    scale = wanted;
    svg.setAttribute("width", width * scale);
    svg.setAttribute("height", height * scale);
    pane.scrollTo(x * scale - pane.clientWidth / 2, y * scale - pane.clientHeight / 2);
  }
  for (const button of buttons) button.onclick = () => zoomTo(scale * button.dataset.zoom || fitting());
  zoomTo(Math.min(Math.max(fitting(), SMALLEST_READABLE), 1.2));
  pane.scrollTo(0, 0);
}

function setUp(plan) {
  const rows = [...plan.querySelectorAll(".kernels tbody tr")], articles = plan.querySelectorAll("article");
  const pane = plan.querySelector(".picture");
  if (!rows.length) return;
  let view = 0;

  function select(step) {
    choose(rows, rows[step]);
    reveal(plan.querySelector(".kernels"), rows[step]);
    articles.forEach((article, position) => (article.hidden = position !== step));
    showView(articles[step], view);
    const cluster = document.getElementById(`${plan.id}-${step}`);
    if (!cluster) return;
    choose(pane.querySelectorAll(".cluster"), cluster);
    reveal(pane, cluster);
  }

  rows.forEach((row, step) => {
    row.onclick = row.onfocus = () => select(step);
    row.onkeydown = (event) => {
      const next = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
      if (!next) return;
      event.preventDefault();
      next.focus({ preventScroll: true });
    };
  });
  for (const article of articles)
    article.querySelectorAll("nav button").forEach((button, position) => {
      button.onclick = () => showView(article, (view = position));
    });
  plan.querySelectorAll(".kernels th").forEach((heading, column) => {
    if (!("order" in rows[0].cells[column].dataset)) return;
    const order = (row) => Number(row.cells[column].dataset.order);
    heading.classList.add("sorts");
    heading.title = "Sort";
    heading.onclick = () => {
      rows[0].parentNode.append(...[...rows].sort((a, b) => order(a) - order(b)));
      plan.querySelector(".kernels").scrollTop = 0;
    };
  });
  if (pane) {
    setUpZoom(pane, pane.querySelector("svg"), plan.querySelectorAll("[data-zoom]"));
    pane.onclick = (event) => {
      // A cluster's id is "plan0-3", and that of a node in it "plan0-3-1".
      const id = event.target.closest(`.cluster, .node[id^="${plan.id}-"]`)?.id;
      if (id) select(Number(id.split("-")[1]));
    };
  }
  const times = rows.map((row) => Number(row.cells[4].dataset.order));
  select(times.indexOf(Math.min(...times))); // The slowest.
}

const plans = [...document.querySelectorAll(".plan")], chooser = document.querySelector("header select");
const ready = new Set();

function showPlan() {
  const shown = plans.find((plan) => `#${plan.id}` === location.hash) ?? plans[0];
  for (const plan of plans) plan.hidden = plan !== shown;
  if (chooser) chooser.value = shown.id;
  if (shown && !ready.has(shown)) setUp(shown);
  ready.add(shown);
  scrollTo(0, 0);
}

if (chooser) chooser.onchange = () => (location.hash = chooser.value);
addEventListener("hashchange", showPlan);
showPlan();
