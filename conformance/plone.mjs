// Has Chromium log in to Plone and retitle a page in its edit form, while an anonymous visitor reads that page.
// Two colleagues then share that page. Last, it compares pages with and without the `assets` options.
// plone/tests/test_forecourt.py starts the site, and then this.
//
//     node conformance/plone.mjs PAGE PASSWORD PROGRAM FOLDER

import assert from "node:assert/strict";

import { compare } from "./assets.mjs";
import { withChromium } from "./chromium.mjs";

const page = new URL(process.argv[2]);
const [password, program, folder] = process.argv.slice(3);
const TITLE = "Edited in a browser";

async function fill(tab, selector, text) {
  await tab.until(`document.querySelector('${selector}')`);
  await tab.evaluate(`document.querySelector('${selector}').value = ${JSON.stringify(text)}`);
}

async function logIn(tab, name) {
  await tab.open(`${page}/edit`);
  await fill(tab, "#__ac_name", name);
  await fill(tab, "#__ac_password", password);
  await tab.click("#buttons-login");
  await tab.until("document.querySelector('#edit-bar') && document.readyState === 'complete'");
}

async function retitle(tab, title) {
  await fill(tab, "#form-widgets-IDublinCore-title", title);
  await tab.click("#form-buttons-save");
  await tab.until("document.body.innerText.includes('Changes saved')");
}

async function read(tab) {
  await tab.open(page);
  return tab.evaluate(`({
    title: document.querySelector("h1").innerText,
    isThemed: getComputedStyle(document.querySelector("#portal-globalnav")).display === "flex",
    isPersonal: Boolean(document.querySelector("#edit-bar, .statusmessage")),
  })`);
}

// Both are editors by their group, and own nothing.
async function shareAsColleagues(newTab) {
  const [ann, bob] = [await newTab(), await newTab()];
  const cacheStatus = `fetch('${page}', { headers: { Accept: 'text/html' } }).then((reply) => reply.headers.get('Cache-Status'))`;
  const shownName = "document.querySelector('#personaltools-menulink').textContent.trim()";
  for (const [tab, name] of [[ann, "ann"], [bob, "bob"]]) {
    await logIn(tab, name);
    if (await tab.evaluate("Boolean(document.querySelector('#form-buttons-cancel'))")) await tab.click("#form-buttons-cancel");
    await tab.until("document.body.classList.contains('template-document_view')");
  }
  await read(ann);
  await ann.evaluate(cacheStatus);
  await read(bob);
  assert.match(await bob.evaluate(cacheStatus), /; hit/);
  assert.deepEqual([await ann.evaluate(shownName), await bob.evaluate(shownName)], ["Ann <&>", "Bob <&>"]);

  await bob.click("#contentview-edit a");
  await retitle(bob, "Edited by Bob");
  assert.equal((await read(ann)).title, "Edited by Bob");

  await bob.open(new URL("/logout", page));
  assert.equal((await read(bob)).isPersonal, false);
  assert.equal((await read(ann)).isPersonal, true);
}

await withChromium(page.hostname, async (newTab) => {
  const [editor, visitor] = [await newTab(), await newTab()];
  await logIn(editor, "admin");
  assert.notEqual((await read(visitor)).title, TITLE);
  assert.match(await visitor.evaluate(`fetch('${page}').then((reply) => reply.headers.get('Cache-Status'))`), /; hit/);

  await retitle(editor, TITLE);
  assert.deepEqual(await read(visitor), { title: TITLE, isThemed: true, isPersonal: false });

  await shareAsColleagues(newTab);

  // The search box gets its list of results from a module that Plone's bundle loads.
  const hasRun = "window.jQuery && document.querySelector('.livesearch-results')";
  const check = async () => {
    await editor.open(`${page}/edit`);
    await editor.until("document.querySelector('.tox-tinymce')");
  };
  await compare({ newTab, program, folder, pages: [page, new URL("/", page)], hasRun, check });
});
