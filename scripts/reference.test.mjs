// Reads the built reference in Chromium. Run it with `npm run test:reference`.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { delimiter, extname, join } from "node:path";
import { after, test } from "node:test";
import { bottariEventSchemas, bottariRetryPolicy } from "@hooks/bottari";
import { serveOnLoopback } from "@hooks/core/testing";
import { finchnodeEventSchemas, finchnodeRetryPolicy } from "@hooks/finchnode";
import { chromium } from "playwright-core";

const ROOT = join(import.meta.dirname, "..");
const SITE = join(ROOT, "docs/reference");
const PAGES = readdirSync(SITE, { recursive: true }).filter((file) => file.endsWith(".html"));
const TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml" };

const executablePath = process.env.PATH.split(delimiter)
  .flatMap((folder) => ["chromium", "google-chrome"].map((name) => join(folder, name)))
  .find(existsSync);
assert(executablePath, "Neither chromium nor google-chrome is on the PATH.");

const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const server = await serveOnLoopback(async ({ url }) => {
  const path = join(SITE, new URL(url).pathname);
  const headers = { "content-type": TYPES[extname(path)], "cache-control": "max-age=600" };
  return existsSync(path)
    ? new Response(await readFile(path), { headers })
    : new Response(null, { status: 404 });
});
after(() => Promise.all([browser.close(), server.close()]));

const desktop = await browser.newPage({ viewport: { width: 1280, height: 800 } });
const phone = await browser.newPage({
  viewport: { width: 390, height: 844 },
  isMobile: true,
  hasTouch: true,
});

function open(page, name) {
  const file = PAGES.find((each) => each === name || each.endsWith(`.${name}.html`));
  return page.goto(`${server.url}/${file ?? assert.fail(`There is no page for ${name}.`)}`);
}

/** Searches as a reader does, and gives the results' links. */
async function search(words) {
  const input = desktop.locator("#tsd-search-input");
  if (!(await input.isVisible())) {
    await open(desktop, "index.html");
    await desktop.click("#tsd-search-trigger");
    // The index loads after the page.
    await input.fill("createInbox");
    await desktop.locator("#tsd-search-results a").first().waitFor();
  }
  await desktop.locator("#tsd-search-results, #tsd-search-status").evaluateAll((boxes) => {
    for (const box of boxes) box.replaceChildren();
  });
  await input.fill(words);
  await desktop.locator("#tsd-search-results a, #tsd-search-status strong").first().waitFor();
  const results = desktop.locator("#tsd-search-results a");
  return results.evaluateAll((links) => links.map(({ href }) => href));
}

/** The text from the heading that a link leads to, up to the next heading. */
async function sectionAt(link) {
  await phone.goto(link);
  return phone.evaluate(() => {
    const heading = document.getElementById(location.hash.slice(1));
    let text = heading?.textContent ?? "";
    for (
      let next = heading?.nextElementSibling;
      next && !/^H\d$/.test(next.tagName);
      next = next.nextElementSibling
    ) {
      text += ` ${next.textContent}`;
    }
    return text;
  });
}

test("search leads from every error code to its cause and fix", async () => {
  const source = readFileSync(join(ROOT, "packages/core/src/errors/hooks-error.ts"), "utf8");
  const codes = source.match(/(?<=^ {2}\| ")\w+/gm);
  assert(codes.includes("body_not_raw"));
  const lost = [];
  for (const code of codes) {
    const link = (await search(code)).slice(0, 3).find((each) => each.includes("Error_codes"));
    if (!link || !(await sectionAt(link)).includes(code)) lost.push(code);
  }
  assert.deepEqual(lost, []);
});

test("search leads from every event type to its page, and that to the common fields", async () => {
  const providers = [
    [finchnodeEventSchemas, "EventEnvelope"],
    [bottariEventSchemas, "BottariEventOf"],
  ];
  for (const [schemas, common] of providers) {
    for (const type of Object.keys(schemas)) {
      const [link] = await search(type);
      assert(link, type);
      await phone.goto(link);
      const place = phone.locator(link.includes("#") ? "section:has(> :target)" : ".col-content");
      assert((await place.innerText()).includes(type), type);
      const href = await place.getByRole("link", { name: "common fields" }).first().getAttribute("href");
      assert(href.endsWith(`.${common}.html`), type);
    }
  }
});

test("search leads from a framework to its section", async () => {
  for (const name of ["Express", "Fastify", "Hono", "Next.js", "NestJS", "Lambda", "Bun", "Cloudflare"]) {
    const link = (await search(name)).slice(0, 5).find((each) => each.includes("Frameworks"));
    assert(link && (await sectionAt(link)).slice(0, 50).includes(name), name);
  }
});

test("every section in the search index is there", async () => {
  await open(desktop, "index.html");
  const urls = await desktop.evaluate(async () => {
    const bytes = Uint8Array.from(atob(window.searchData), (character) => character.charCodeAt(0));
    const { rows } = await new Response(
      new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
    ).json();
    return rows.map(({ url }) => url).filter((url) => /^documents.*#/.test(url));
  });
  assert(urls.length > 50);
  for (const url of urls) {
    const [file, anchor] = url.split("#");
    assert(readFileSync(join(SITE, file), "utf8").includes(` id="${anchor}"`), url);
  }
});

test("each retry policy's page shows its values", async () => {
  for (const [name, policy] of Object.entries({ bottariRetryPolicy, finchnodeRetryPolicy })) {
    await open(desktop, name);
    const shown = await desktop.locator(".col-content pre code").innerText();
    const json = shown.replace(/(?<=\d)_(?=\d)/g, "").replace(/(\w+): /g, '"$1": ');
    assert.deepEqual(JSON.parse(json), policy);
    assert(!(await desktop.innerText(".col-content")).includes("= ..."));
  }
});

test("every option shows its default, and a duration or a size as a number", async () => {
  const defaults = new Map();
  for (const file of PAGES.filter((each) => /^interfaces.*(Options|Switches|Format)\.html$/.test(each))) {
    await open(desktop, file);
    const options = await desktop
      .locator("section.tsd-member:has(> h3 .tsd-tag:text-is('Optional'))")
      .evaluateAll((members) =>
        members.map((each) => [each.querySelector("h3 span").textContent, each.textContent]),
      );
    for (const [name, text] of options) {
      defaults.set(`${file.split(".").at(-2)}.${name}`, /\bDefault(?: and \w+)?: (.*)/.exec(text)?.[1]);
    }
  }
  assert.match(defaults.get("FinchnodeWebhooksOptions.toleranceMs"), /^300,000\b/);
  assert.match(defaults.get("InboxOptions.maxBodyBytes"), /^1,048,576\b/);
  const missing = [...defaults].filter(([, shown]) => !shown);
  assert.deepEqual(
    missing.map(([name]) => name),
    [],
    'End the comment of each with "Default: …".',
  );
  const inWords = /^[\w,-]+ (seconds?|minutes?|hours?|days?|weeks?|[KMG]i?B)\b/;
  assert.deepEqual(
    [...defaults].filter(([name, shown]) => /(Ms|Bytes)$/.test(name) && inWords.test(shown)),
    [],
  );
});

test("at 390 px no page scrolls sideways", async () => {
  const tooWide = [];
  for (const file of PAGES) {
    await open(phone, file);
    const width = await phone.evaluate(() => document.documentElement.scrollWidth);
    if (width > 390) tooWide.push(`${file}: ${width} px`);
  }
  assert.deepEqual(tooWide, []);
});

test("at 390 px the menu opens in view, and leads to a guide", async () => {
  await open(phone, "documents/Bottari.html");
  await phone.tap("#tsd-toolbar-menu-trigger");
  await phone.waitForFunction(
    () => document.querySelector("html.has-menu:not(.to-has-menu)") && document.getAnimations().length === 0,
  );
  const { x, width } = await phone.locator(".col-sidebar").boundingBox();
  assert(x >= 0 && x + width <= 391, `The menu spans ${x} to ${x + width} px.`);
  await phone.locator(".site-menu").getByRole("link", { name: "Error codes" }).tap();
  await phone.waitForURL(/Error_codes/);
});

test("at 390 px the chart's text is at least 11 px high, and none is cut off", async () => {
  await open(phone, "documents/Performance.html");
  const image = phone.locator("img[src$='performance.svg']");
  const { width } = await image.boundingBox();
  await desktop.goto(await image.evaluate(({ src }) => src));
  const texts = await desktop.evaluate(() => {
    const whole = document.documentElement.viewBox.baseVal.width;
    return [...document.querySelectorAll("text")].map((text) => {
      const box = text.getBBox();
      const share = Number.parseFloat(getComputedStyle(text).fontSize) / whole;
      return { words: text.textContent, share, isInside: box.x >= 0 && box.x + box.width <= whole };
    });
  });
  assert(texts.length > 10);
  assert.deepEqual(
    texts.filter(({ share, isInside }) => share * width < 11 || !isInside),
    [],
  );
});
