// Plays a person at a browser: follows a sign-in link and submits every form on the way.
// Usage: browser.mjs LINK. It prints the address at which it ended.

/**
 * Stops before the client's redirect address, or on a page without a form.
 *
 * @param {string} link
 */
export async function signIn(link) {
  const redirect = new URL(link).searchParams.get("redirect_uri");
  /** @type {Map<string, string>} */
  const cookies = new Map();
  /** @type {URLSearchParams | undefined} */
  let form;
  let url = new URL(link);

  for (let step = 0; step < 20; step += 1) {
    if (redirect && url.href.startsWith(redirect)) return url.href;
    const response = await fetch(url, {
      method: form ? "POST" : "GET",
      body: form,
      headers: { cookie: [...cookies.values()].join("; ") },
      redirect: "manual",
    });
    for (const [cookie] of response.headers.getSetCookie().map((line) => line.split(";"))) {
      cookies.set(cookie.split("=")[0], cookie);
    }
    const page = await response.text();
    if (response.status >= 400) throw new Error(`${url} answered ${response.status}: ${page}`);

    const location = response.headers.get("location");
    const next = location ?? /<form[^>]* action="([^"]+)"/.exec(page)?.[1];
    if (!next) return url.href;
    url = new URL(next, url);
    form = location ? undefined : filledIn(page);
  }
  throw new Error(`the sign-in goes in circles at ${url}`);
}

/** @param {string} page */
function filledIn(page) {
  const form = new URLSearchParams({ login: "ada", password: "any" });
  for (const [, name, value] of page.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g)) {
    form.set(name, value);
  }
  return form;
}

if (import.meta.main) console.log(await signIn(process.argv[2]));
