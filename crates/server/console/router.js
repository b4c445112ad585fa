// Addresses are `#/PAGE/SUBJECT?QUERY`, so the server has one page to serve.

/**
 * @param {string} page
 * @param {string | number} [subject]
 * @param {Record<string, string>} [query]
 */
export function addressOf(page, subject = "", query = {}) {
  const path = subject === "" ? page : `${page}/${encodeURIComponent(subject)}`;
  const search = String(new URLSearchParams(query));
  return search ? `#/${path}?${search}` : `#/${path}`;
}

export function currentRoute() {
  const [, page = "", subject = "", search] =
    /^#\/(\w*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const query = new URLSearchParams(search);
  try {
    return { page, subject: decodeURIComponent(subject), query };
  } catch {
    return { page, subject, query };
  }
}

/**
 * Keeps a page's choices in its address, for a reload or a colleague, without leaving the page.
 * @param {Record<string, string>} query
 */
export function rememberInAddress(query) {
  const { page, subject } = currentRoute();
  const given = Object.entries(query).filter(([, value]) => value);
  history.replaceState(null, "", addressOf(page, subject, Object.fromEntries(given)));
}
