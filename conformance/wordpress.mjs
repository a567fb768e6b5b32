// Has Chromium log in to WordPress and retitle a post in the block editor, while an anonymous visitor reads that post.
// The test in crates/forecourt/tests/wordpress starts the site, and then this.
//
//     node conformance/wordpress.mjs URL

import assert from "node:assert/strict";

import { withChromium } from "./chromium.mjs";

const site = new URL(process.argv[2]);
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
  assert.match(await visitor.evaluate(`fetch('${post}').then((reply) => reply.headers.get('Cache-Status'))`), /; hit/);

  await retitle(editor);
  const seen = await read(visitor);
  assert.ok(seen.title.startsWith(TITLE) && !seen.hasToolbar, JSON.stringify(seen));
});
