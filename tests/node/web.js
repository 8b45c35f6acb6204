// Drives the page in headless Chromium: `web.js SCENARIO URL`. The model's replies are in tests/suite/web/browser.rs.

import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

import { chromium } from "playwright-core";

const [scenario, url, hame] = process.argv.slice(2);
// Chromium creates a Unix socket in TMPDIR, and socket paths have a short length limit.
delete process.env.TMPDIR;
const browser = await chromium.launch({
  executablePath: execSync("command -v chromium || command -v google-chrome").toString().trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
const isPhone = ["demo", "reading", "phoneSessionList"].includes(scenario);
const phoneOptions = { viewport: { width: 360, height: 700 }, hasTouch: true, isMobile: true };
const context = await browser.newContext({
  ...(isPhone && phoneOptions),
  permissions: ["clipboard-read", "clipboard-write"],
});
context.setDefaultTimeout(60_000);
const browserErrors = [];
context.on("weberror", (error) => browserErrors.push(error.error().message));
context.on("console", (message) => message.type() === "error" && browserErrors.push(message.text()));
context.on("dialog", (dialog) => browserErrors.push(`dialog: ${dialog.message()}`));
context.on("request", (request) => {
  if (new URL(request.url()).origin !== new URL(url).origin) browserErrors.push(`request for ${request.url()}`);
});

let page = await context.newPage();
const getButton = (name) => page.getByRole("button", { name, exact: true });
const waitForElement = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const getTexts = (selector) => page.locator(selector).allTextContents();
const getAllowButton = () => page.locator(".question .primary");
const waitUntilIdle = () => waitForElement("body[data-activity=idle]");
const getMessageInput = () => page.getByLabel("Message", { exact: true });
const waitForDraft = (text) => page.waitForFunction((text) => document.getElementById("draft").value === text, text);
const waitForAction = (action) =>
  page.waitForResponse((response) => response.request().postData()?.includes(`"${action}"`));
const childProcesses = [];

async function sendMessage(text) {
  await getMessageInput().fill(text);
  if (!isPhone) return page.keyboard.press("Enter");
  // Wait for the double-tap interval to elapse, since the page ignores the second tap of a double tap.
  await page.waitForTimeout(600);
  await page.locator("#send").tap();
}

async function openTab(sessionUrl) {
  page = await context.newPage();
  await page.goto(sessionUrl);
  await waitForElement("#tokens", "/");
}

// Spawns another hame process with `args`, and resolves after the first line of output.
async function spawnHame(...args) {
  const child = spawn(hame, args, { stdio: ["pipe", "pipe", "ignore"] });
  childProcesses.push(child);
  const [line] = await once(child.stdout, "data");
  return { child, line: `${line}`.trim() };
}

async function stopHame(child) {
  child.kill("SIGINT");
  await once(child, "exit");
}

// Removes the browser's log entries for rejected requests and closed connections, which some scenarios cause.
function ignoreNetworkErrors() {
  const expected = /^(Failed to load resource|WebSocket connection|request for http:..127)/;
  const unexpectedErrors = browserErrors.filter((error) => !expected.test(error));
  browserErrors.splice(0, Infinity, ...unexpectedErrors);
}

// Returns whether the element's top edge and full width are inside the scroller's viewport.
function isInViewport(selector) {
  const [element, view] = [selector, "#scroller"].map((query) => document.querySelector(query).getBoundingClientRect());
  return element.top >= view.top && element.top < view.bottom - 40 && element.right <= view.right;
}

async function testEditApproval() {
  await sendMessage("greet the world");
  await waitForElement(".question .line.added", "hello, world");
  assert.equal(readFileSync("greeting.txt", "utf8"), "hello\n");
  await page.reload();
  await getAllowButton().click();
  await waitForElement(".call.done .line.added", "hello, world");
  assert.equal(readFileSync("greeting.txt", "utf8"), "hello, world\n");

  // The command blocks until the file `go` exists, so the tab closes during the turn.
  await getAllowButton().click();
  await waitForElement(".call.running .output", "waiting");
  await sendMessage("and be brief");
  await waitForElement("#queue li", "and be brief");
  const sessionUrl = page.url();
  await page.close();
  writeFileSync("go", "");
  while (!existsSync("finished")) await new Promise((resolve) => setTimeout(resolve, 10));
  page = await context.newPage();
  await page.goto(sessionUrl);
  await waitForElement(".reply strong", "done");
  await waitUntilIdle();
  assert.deepEqual(await getTexts(".user"), ["greet the world", "and be brief"]);
  assert.match(await page.locator("header").innerText(), /greet the world\s+\$0\.\d+\s+[\d.]+K \/ [\d.]+K/);

  const call = page.locator(".call", { hasText: "waiting" });
  assert(await call.locator(".output").isHidden());
  await call.locator("summary").click();
  assert(await call.locator(".output").isVisible());
}

async function testMarkupEscaping() {
  await sendMessage("<img src=x onerror=alert(1)>");
  await getAllowButton().click();
  await waitForElement(".reply", "the end");
  await waitUntilIdle();
  for (const linkText of ["script link", "data link", "odd link"]) await page.getByText(linkText).click();
  const transcriptText = await page.locator("#transcript").textContent();
  for (const expectedText of ["<script>window.hacked = 1</script>", "<b onclick=", "<iframe src=", "<img src=x"]) {
    assert(transcriptText.includes(expectedText), `${expectedText} is not in ${transcriptText}`);
  }
  assert.deepEqual(await getTexts("#transcript :is(script, img, b, iframe, svg), #sessions img, #title img"), []);
  const links = await page.locator("#transcript a").evaluateAll((anchors) => anchors.map((link) => link.href));
  assert.deepEqual(links, ["https://example.com/", "https://example.com/pixel.png"]);
  assert.equal(await page.evaluate(() => window.hacked), undefined);
  assert.equal(context.pages().length, 1);
  assert.deepEqual(browserErrors, []);

  const assignInnerHtml = () => page.evaluate(() => (document.body.innerHTML = "<b>"));
  await assert.rejects(assignInnerHtml, /TrustedHTML/);
  const response = await page.goto(new URL(url).origin);
  assert.equal(response.status(), 403);
  assert.deepEqual(await getTexts("script, form"), []);
  browserErrors.length = 0;
}

async function testTurnControls() {
  await sendMessage("count");
  await waitForElement(".reply", "one two");
  await sendMessage("never mind");
  await waitForElement("#queue li", "never mind");
  await page.keyboard.press("Escape");
  await waitForElement(".notice", "interrupted");
  await waitForDraft("never mind");
  // The first attempt was truncated and retried, so its text must be removed.
  assert.equal((await getTexts(".reply")).length, 1);

  await page.getByTitle("Change the model").click();
  await page.getByLabel("Filter").fill("haiku");
  await page.locator("#models .row").first().click();
  await waitForElement("#open-models", "haiku");
  await page.locator("#models").waitFor({ state: "hidden" });
  await sendMessage("write a file");
  await page.getByLabel("Reason").fill("not today");
  await getButton("Reject").click();
  await waitForElement(".call.failed", "not today");
  await waitForElement(".reply pre", "line 2999");
  await waitUntilIdle();
  assert.equal((await getTexts(".reply pre"))[0].split("\n").length, 3001);

  await getButton("Endpoints").click();
  await page.getByLabel("Use ollama").uncheck();
  await waitForElement("#endpoints .remark", "Saved");
}

async function testDraftPersistence() {
  // The draft persists if the tab closes before the session has any message.
  await getMessageInput().fill("a first thought");
  await page.close({ runBeforeUnload: true });
  await openTab(url);
  while ((await getMessageInput().inputValue()) === "") await openTab(url);
  await waitForDraft("a first thought");

  // The draft is restored after a message fails before being stored, and after an unknown command.
  await sendMessage("see @blob");
  await waitForElement(".error", "binary");
  await waitForDraft("see @blob");
  assert.deepEqual(await getTexts(".user"), []);
  await sendMessage("/undoo");
  await waitForElement("#problem", "/undo");
  await waitForDraft("/undoo");

  // Each session keeps its own draft if the session changes while the interrupt request is pending.
  await sendMessage("wait");
  await waitForElement(".call.running .output", "waiting");
  await sendMessage("queued");
  await waitForElement("#queue li", "queued");
  const first = page.url();
  let releaseStopRequest;
  await page.route("**/sessions/*", async (route) => {
    if (route.request().postData()?.includes("interrupt"))
      await new Promise((resolve) => (releaseStopRequest = resolve));
    await route.continue();
  });
  await getButton("Stop").click();
  await getButton("New session").click();
  await waitForElement("#welcome");
  await getMessageInput().fill("for the second");
  const stopped = waitForAction("interrupt");
  releaseStopRequest();
  await stopped;
  await waitForDraft("for the second");
  await page.goto(first);
  await waitForDraft("queued");
  await getButton("New session").click();
  await waitForDraft("for the second");
  ignoreNetworkErrors();
}

async function testServerRestart() {
  const firstServer = await spawnHame("web", "--yolo");
  await openTab(firstServer.line);
  await sendMessage("wait");
  await waitForElement(".call.running .output", "waiting");
  await sendMessage("queued");
  await waitForElement("#queue li", "queued");
  const saved = page.waitForResponse((response) => response.request().postData()?.includes("half a"));
  await getMessageInput().fill("half a");
  await saved;
  await stopHame(firstServer.child);
  await waitForElement("#lost", "is not responding");
  assert.deepEqual(await getTexts("#activity, #queue li"), [""]);
  await sendMessage("half a thought");
  await page.locator("#problem", { hasText: "is not responding" }).waitFor({ state: "attached" });
  await waitForDraft("half a thought");
  // After a failed save, leaving the page requires confirmation.
  await page.waitForFunction(() => !dispatchEvent(new Event("beforeunload", { cancelable: true })));

  // The server's copy of the draft is restored on any port; the localStorage copy only on the same port.
  const { hash, port } = new URL(page.url());
  const secondServer = await spawnHame("web", "--port", port);
  page.once("dialog", (dialog) => dialog.accept());
  await page.goto(secondServer.line + hash);
  await waitForDraft("queued\nhalf a thought");
  assert.deepEqual(
    browserErrors.filter((error) => error.startsWith("dialog")),
    ["dialog: "],
  );
  browserErrors.splice(browserErrors.indexOf("dialog: "), 1);
  ignoreNetworkErrors();
}

async function testLockedSession() {
  const { line } = await spawnHame("--jsonl", "--no-stdin", "--yolo", "wait");
  while (!existsSync("pid")) await new Promise((resolve) => setTimeout(resolve, 10));
  await page.goto(`${url}#${JSON.parse(line).id}`);
  await waitForElement("#lost", "open in another process");
  assert(await page.locator("#welcome").isHidden());
  await getMessageInput().fill("and then");
  writeFileSync("go", "");
  await waitForElement(".reply", "Waited.");
  await page.locator("#lost").waitFor({ state: "hidden" });
  await page.keyboard.press("Enter");
  await waitForElement(".reply", "Seen.");
  assert.deepEqual(await getTexts(".user"), ["wait", "and then"]);
  ignoreNetworkErrors();
}

async function testMultipleTabs() {
  const first = page;
  for (let count = 0; count < 8; count++) await openTab(url);
  await sendMessage("wait");
  await getAllowButton().click();
  await waitForElement(".call.running .output", "waiting");
  await getButton("Stop").click();
  await waitForElement(".notice", "interrupted");

  // Two tabs on one session share its draft.
  await first.goto(page.url());
  await getMessageInput().fill("from the last tab");
  page = first;
  await waitForDraft("from the last tab");
}

async function testSettingsSaveErrors() {
  const settings = `${process.env.HAME_SETTINGS_DIR}/settings.json`;
  await getButton("Endpoints").click();
  const limit = page.getByLabel("Most requests at once to ollama");
  await limit.fill("0");
  await limit.blur();
  await waitForElement("#endpoints .error", "Not saved: the limit");
  assert.equal(await limit.inputValue(), "");
  mkdirSync(settings, { recursive: true });
  await page.getByLabel("Use ollama").click();
  await waitForElement("#endpoints .error", "settings.json");
  assert(await page.getByLabel("Use ollama").isChecked());
  rmSync(settings, { recursive: true });
  await page.getByLabel("Use ollama").dblclick();
  await waitForElement("#endpoints .remark:not(.error)", "Saved");
  assert(!(await page.getByLabel("Use ollama").isChecked()));
  ignoreNetworkErrors();
}

async function testDoubleClicks() {
  const actions = [];
  page.on("request", (request) => {
    if (request.method() === "POST") actions.push(request.postDataJSON().action ?? "new");
  });
  await getMessageInput().fill("write two files");
  await getButton("Send").dblclick();
  await getAllowButton().dblclick();
  await waitForElement(".question .path", "second");
  // Simulate a slow double click, whose second click targets the next prompt.
  await getAllowButton().click({ trial: true });
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await getButton("Reject").dblclick();
  await waitForElement(".reply", "Done.");
  await waitUntilIdle();
  await getButton("New session").dblclick();
  await waitForElement("#welcome");
  assert.deepEqual(
    actions.filter((action) => action !== "draft"),
    ["send", "answer", "answer", "new"],
  );
}

async function testPromptScrollingAndEscape() {
  await sendMessage("go");
  await waitForElement(".call.running .output", "waiting");
  await page.locator("#scroller").evaluate((scroller) => (scroller.scrollTop = 0));
  writeFileSync("go", "");
  await waitForElement(".question .line.added", "line 199");
  assert(await page.evaluate(isInViewport, ".question h2"));

  // While a panel is open, Esc closes the panel instead of interrupting the turn.
  const assertEscapeCloses = async (selector) => {
    await waitForElement(selector);
    await page.keyboard.press("Escape");
    await page.locator(selector).first().waitFor({ state: "hidden" });
  };
  let interruptCount = 0;
  page.on("request", (request) => (interruptCount += request.postData()?.includes("interrupt") ? 1 : 0));
  await getMessageInput().fill("/");
  await assertEscapeCloses("#commands button");
  await sendMessage("/status");
  await assertEscapeCloses("#aside .report");
  await getButton("Endpoints").click();
  await assertEscapeCloses("#endpoints");
  await page.getByLabel("Reason").click();
  await page.keyboard.type("too long");
  await assertEscapeCloses(".question input:focus");
  assert.equal(interruptCount, 0);
  await assertEscapeCloses(".question");
  await waitForElement(".notice", "interrupted");
  await waitForDraft("too long");
}

async function testPromptAnswers() {
  await sendMessage("/plan a script");
  await page.getByLabel("Your answer").click();
  await page.keyboard.type("call it reach");
  await page.keyboard.press("Enter");
  await waitForElement(".call.done .output", "call it reach");
  await page.locator(".question .row", { hasText: "default" }).click();

  await page.getByRole("button", { name: /auto for this session/ }).click();
  await waitForElement(".question pre", "localhost:");
  assert.equal(await page.getByLabel("Permissions").inputValue(), "auto");
  await getAllowButton().click();
  await waitForElement(".reply", "One more thing.");
  assert.equal((await getTexts(".call.done .output")).at(-1), "reached");

  // The reply stalls while a call's arguments are streaming.
  await waitForElement("#activity", "Preparing write notes.txt");
}

async function testPhoneLayout() {
  await sendMessage("explain");
  await waitForElement(".reply", "The end.");
  await waitUntilIdle();
  assert.deepEqual(await getTexts(".read-only-group > summary .name"), ["1 read, 1 search"]);
  const getColor = (selector) =>
    page
      .locator(selector)
      .first()
      .evaluate((element) => getComputedStyle(element).color);
  assert.notEqual(await getColor(".reply pre [data-token=keyword]"), await getColor(".reply pre"));
  await getButton("Copy").tap();
  await getButton("Copied").waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), 'fn main() {\n\tlet a = "<b>";\n}');
  await waitForElement(".reply p", "the parser (src/parse.rs), https://example.com/__init__.py and shot.png");
  assert.deepEqual(await getTexts(".reply a"), ["https://example.com/__init__.py"]);

  const measureElement = (element) => [element.scrollWidth, element.clientWidth, element.clientHeight];
  const table = await page.locator(".reply .wide").evaluate(measureElement);
  assert(table[0] > table[1] && table[2] < 250, `the table should scroll sideways, not squeeze: ${table}`);
  await sendMessage("/diff");
  await waitForElement(".report .call .line.added [data-token=keyword]", "fn");
  assert.deepEqual(await getTexts(".report .diff"), await getTexts(".call.done .diff"));

  await sendMessage("wait");
  await waitForElement(".call.running .output", "waiting");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  for (const id of ["menu", "open-models", "level", "stop", "send"]) {
    const { x, width, height } = await page.locator(`#${id}`).boundingBox();
    assert(x >= 0 && x + width <= 360 && width >= 40 && height >= 40, `${id} is ${width} by ${height} at ${x}`);
  }
  await getButton("Stop").tap();
  await waitUntilIdle();
  await sendMessage("/rewind");
  await page.locator(".question .row", { hasText: "explain" }).tap();
  await page.locator(".question .row", { hasText: "both" }).tap();
  await waitForElement(".report", "Went back 2 turns");
  await waitForDraft("explain");
  assert.deepEqual(await getTexts(".reply, .call"), []);
}

async function testDemo() {
  for (const round of [1, 2]) {
    await getButton("fix the failing test").click();
    await getAllowButton().click();
    await waitForElement(".reply", "The test passes now.");
    await waitUntilIdle();
    const outputs = await getTexts(".call .output");
    assert.match(outputs[0], /FAIL/);
    assert.match(outputs.at(-1), /ok: 1 test passed/);
    const hasOverflow = (boxes) => boxes.some((box) => box.scrollWidth > 360);
    assert.equal(await page.locator("html, #scroller").evaluateAll(hasOverflow), false);
    await getButton("Show sessions").click();
    await page
      .locator("#sessions a")
      .nth(round - 1)
      .waitFor();
    await getButton("New session").click();
  }
  const getBackgroundColor = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  };
  assert.notEqual(await getBackgroundColor("dark"), await getBackgroundColor("light"));
}

async function testSessionList() {
  await sendMessage("first task");
  await waitForElement(".reply", "first answer");
  await waitUntilIdle();
  if (isPhone) await getButton("Show sessions").click();
  await getButton("New session").click();
  await page.locator(".reply").waitFor({ state: "detached" });
  if (isPhone) await getButton("Show sessions").click();
  await page.locator("#sessions a", { hasText: "first task" }).click();
  await waitForElement(".reply", "first answer");
}

const scenarios = {
  sessionList: testSessionList,
  phoneSessionList: testSessionList,
  edit: testEditApproval,
  markup: testMarkupEscaping,
  controls: testTurnControls,
  typing: testDraftPersistence,
  restart: testServerRestart,
  locked: testLockedSession,
  tabs: testMultipleTabs,
  saving: testSettingsSaveErrors,
  clicks: testDoubleClicks,
  question: testPromptScrollingAndEscape,
  answers: testPromptAnswers,
  reading: testPhoneLayout,
  demo: testDemo,
};

try {
  await page.goto(url);
  await waitForElement("#tokens", "/");
  await scenarios[scenario]();
  assert.deepEqual(browserErrors, []);
  console.log("ok");
} finally {
  for (const child of childProcesses) child.kill("SIGINT");
  await browser.close();
}
