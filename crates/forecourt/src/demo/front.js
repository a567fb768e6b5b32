/* global document, window */

async function showMostViewed() {
  const { items } = await (await fetch("/views?from=1d&limit=3")).json();
  const rows = items.map(({ item, views }) => {
    const title = document.querySelector(`a[href="${encodeURI(item)}"] b`)?.textContent ?? item;
    return element("li", `${title}: ${views} ${views === 1 ? "view" : "views"}`);
  });
  document.querySelector("#most-viewed").replaceChildren(...(rows.length ? rows : ["Nothing yet. Open a recipe."]));
}

async function askCellar(dish) {
  const line = document.querySelector("#answers").appendChild(element("p", ""));
  let response = await fetch(`/cellar?for=${dish}`, { headers: { Prefer: "respond-async" } });
  while (response.status === 202) {
    line.textContent = `For the ${dish}: the job is ${response.headers.get("Forecourt-Job")}…`;
    response = await fetch(response.headers.get("Location"), { headers: { Prefer: "wait=1" } });
  }
  line.textContent = `For the ${dish}: ${response.ok ? await response.text() : "the cellar does not answer."}`;
}

function element(name, textContent) {
  return Object.assign(document.createElement(name), { textContent });
}

document.querySelector("#cellar").addEventListener("submit", (event) => {
  event.preventDefault();
  askCellar(event.submitter.value);
});
// Coming back from a recipe shows the page again without loading it.
window.addEventListener("pageshow", showMostViewed);
