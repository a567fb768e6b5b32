// Has Chromium log in to WordPress and retitle a post in the block editor, while an anonymous visitor reads that post.
// Then it compares pages with and without the `assets` options.
// The test in crates/forecourt/tests/wordpress starts the site, and then this.
//
//     node conformance/wordpress.mjs URL PROGRAM FOLDER

import assert from "node:assert/strict";

import { compare, sizeOf } from "./assets.mjs";
import { withChromium } from "./chromium.mjs";

const site = new URL(process.argv[2]);
const [program, folder] = process.argv.slice(3);
const post = new URL("/hello-world/", site);
const TITLE = "Edited in a browser";

async function logIn(tab) {
  await tab.open(new URL("/wp-admin/post.php?post=1&action=edit", site));
  await tab.evaluate("user_login.value = 'ann', user_pass.value = 'secret', document.querySelector('#wp-submit').click()");
  await tab.until("wp.data.select('core/editor').getCurrentPostId() === 1");
}

async function retitle(tab) {
  await tab.evaluate(`wp.data.dispatch('core/editor').editPost({ title: '${TITLE}' })`);
  await tab.click(".editor-post-publish-button[aria-disabled=false]");
  await tab.until("document.querySelector('.components-snackbar').innerText.includes('updated')");
}

async function read(tab) {
  await tab.open(post);
  return tab.evaluate("({ title: document.title, hasToolbar: Boolean(document.querySelector('#wpadminbar')) })");
}

await withChromium(site.hostname, async (newTab) => {
  const [editor, visitor] = [await newTab(), await newTab()];
  await logIn(editor);
  assert.match((await read(visitor)).title, /^Hello world!/);
  // The block editor is still starting, and the first time it stores the theme's styles, which every page shows.
  const ask = `fetch('${post}').then((reply) => { window.isCached = reply.headers.get('Cache-Status').includes('; hit'); })`;
  await visitor.until(`window.isCached || !${ask}`);

  await retitle(editor);
  const seen = await read(visitor);
  assert.ok(seen.title.startsWith(TITLE) && !seen.hasToolbar, JSON.stringify(seen));

  const hasRun = "document.querySelector('#trial').textContent === '42'";
  const check = (scripts, [before], [after]) => {
    for (const name of ["/jquery.js", "/buttons.css"]) assert.ok(sizeOf(after, name) < 0.8 * sizeOf(before, name), name);
    assert.ok(after.looks.fonts.includes("dashicons"));
    assert.ok(before.blocking >= 3 && (scripts === "defer" || after.blocking === 0));
  };
  await compare({ newTab, program, folder, pages: [post, site], hasRun, check });
});
