// Keeps the page current, and sends the operator's clicks. It is JavaScript so that building the server needs no Node.

const filter = /** @type {HTMLInputElement} */ (document.querySelector("input"));
const problems = /** @type {HTMLElement} */ (document.querySelector("#problems"));

/**
 * Changes only what differs, so that focus, and a click under way, survive.
 * @param {Element} old
 * @param {Element} fresh
 */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const isAlike = old.cloneNode().isEqualNode(fresh.cloneNode()) && old.children.length === fresh.children.length;
  const hasOnlyParts = old.matches("body, nav, main, article, article > header, nav > section, .buttons");
  if (!isAlike || !hasOnlyParts) {
    if (old.matches("#problems")) old.replaceChildren(...fresh.childNodes);
    else old.replaceWith(fresh);
    return;
  }
  const parts = [...fresh.children];
  for (const [index, part] of [...old.children].entries()) update(part, /** @type {Element} */ (parts[index]));
}

/**
 * @param {string} path
 * @param {RequestInit} [init]
 */
async function ask(path, init) {
  // The page's own address may have the token in it, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), {
    ...init,
    signal: AbortSignal.timeout(5000),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

async function refresh() {
  try {
    const page = await ask(`?${new URLSearchParams({ filter: filter.value })}`);
    update(document.body, new DOMParser().parseFromString(page, "text/html").body);
  } catch {
    const textContent = "The server is not answering, so this page is out of date.";
    problems.replaceChildren(Object.assign(document.createElement("p"), { className: "problem", textContent }));
  }
}

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const request = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(target.dataset),
  };
  await ask("v1/switch", request).then(refresh, (error) => alert(`The switch did not move: ${error.message}`));
});
filter.addEventListener("input", refresh);

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, 1000));
  await refresh();
}

export {};
