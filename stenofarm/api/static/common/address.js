// The query in a page's address, as in `#/search?q=river`.

export function pageQuery() {
  const start = location.hash.indexOf("?");
  return new URLSearchParams(start < 0 ? "" : location.hash.slice(start + 1));
}

/** Changes the query without opening the page again, or adding to the browser's history. */
export function replacePageQuery(query) {
  const [path] = location.hash.split("?");
  history.replaceState(history.state, "", [path || "#/", String(query)].filter(Boolean).join("?"));
}
