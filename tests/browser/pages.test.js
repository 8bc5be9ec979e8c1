// Opens locklab's pages in a real browser. `.ci/browser` runs this, with LOCKLAB and CHROMIUM set.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "locklab-pages-"));

function locklab(code, line, ...more) {
  const ran = spawnSync(process.env.LOCKLAB, [...line.split(" "), ...more], { cwd: folder, encoding: "utf8" });
  assert.equal(ran.status, code, `${line}: ${ran.error ?? ran.stderr}`);
  return ran.stdout;
}

const FEW = "--set requests=4 --set capacity=1";
const PAUSED = `check first-come --strategy redisson --faults pause ${FEW} --seeds 200`;
const HOSTILE = ["check --faults none --seeds 300", here("../suite/render/hostile.toml")];
locklab(1, `${PAUSED} --html paused.html --save paused.json`);
locklab(1, "replay paused.json --html replay.html");
locklab(1, ...HOSTILE, "--html", "hostile.html");
const flow = (name) => here(`../../examples/flows/${name}.toml`);
locklab(1, "check --faults crash --seeds 200 --html consumer.html", flow("script-queue-compensation"));
locklab(1, "check --faults throw --seeds 200 --html job.html", flow("scheduler-on-every-node"));
locklab(0, "import --html import.html --schema", here("../../examples/logs/dump.sql"), here("../../examples/logs/wallet.log"));
locklab(0, "fix --faults none --seeds 100 --html fix.html", here("../../examples/coupon-lock-inside.toml"));
locklab(0, "explore first-come --strategy for-update --faults none --html held.html");
locklab(0, `compare first-come --strategy none,redisson,for-update --seeds 20 ${FEW} --html compare.html`);
const CROWDED = "--set requests=40 --set capacity=30 --set work=300ms --set wait=500ms";
locklab(0, `compare first-come --strategy redisson,for-update --faults throw --seeds 5 ${CROWDED} --html starved.html`);
locklab(1, "check --seeds 1000 --html causes.html", here("../data/stories/one-exception-is-enough.toml"));
locklab(0, `tune first-come ${FEW} --set lease=500ms --seeds 50 --html tune.html`);
locklab(0, "report --out site --strategy none,redlock,partitioned-queue --faults pause,crash --seeds 100");

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

// Gives `use` a tab, and fails if it logged anything or asked for more than the pages that were opened.
async function inTab(use, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, offline: true, ...options });
  const trouble = [];
  page.on("console", (message) => trouble.push(`${page.url()}: ${message.text()}`));
  page.on("pageerror", (error) => trouble.push(`${page.url()}: ${error}`));
  page.on("request", (request) => {
    if (!(request.isNavigationRequest() && request.url().startsWith("file:"))) trouble.push(request.url());
  });
  await use(page, (name) => page.goto(pathToFileURL(join(folder, name)).href));
  await page.close();
  assert.deepEqual(trouble, []);
}

for (const [width, colorScheme] of [[1280, "light"], [360, "dark"]]) {
  test(`every page loads cleanly and fits a ${width}px window`, async () => {
    const names = readdirSync(folder, { recursive: true }).filter((name) => name.endsWith(".html"));
    assert.ok(names.length > 25, `only ${names.length} pages were made`);
    await inTab(async (page, open) => {
      for (const name of names) {
        await open(name);
        const found = await page.evaluate(() => {
          document.querySelectorAll("details").forEach((details) => (details.open = true));
          return {
            titled: document.querySelector("h1").innerText.length > 5,
            overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
            clipped: [...document.querySelectorAll("pre, .said")].filter((box) => box.scrollWidth > box.clientWidth).length,
            squeezed: [...document.querySelectorAll(".said, .does")].filter((box) => box.clientWidth < 100).length,
            unstarted: document.querySelectorAll(".story:not(:has([aria-current]))").length,
          };
        });
        assert.deepEqual(found, { titled: true, overflow: 0, clipped: 0, squeezed: 0, unstarted: 0 }, name);
      }
    }, { viewport: { width, height: 800 }, colorScheme });
  });
}

const shown = (story) => story.locator(".state:visible").innerText();
const current = (story) => story.locator("[aria-current]").innerText();

test("stepping by keyboard, button and click changes the state shown", () =>
  inTab(async (page, open) => {
    await open("paused.html");
    const story = page.locator(".story").first();
    const first = await shown(story);
    assert.match(first, /really held by [AB]/);
    assert.match(first, /group:23 = .* left/);
    await page.keyboard.press("ArrowLeft");
    assert.equal(await shown(story), first);
    for (let presses = 0; !(await current(story)).includes("expires"); presses++) {
      assert.ok(presses < 15, "the lease never expires");
      await page.keyboard.press("ArrowRight");
    }
    assert.match(await shown(story), /really held by nobody/);
    assert.doesNotMatch(await shown(story), / left/);
    await story.getByLabel("Step back").click();
    assert.match(await shown(story), /really held by [AB]/);
    await story.locator(".steps").press("End");
    assert.match(await current(story), /capacity is broken/);
    assert.equal((await shown(story)).match(/member_id = /g).length, 2);
    await story.locator(".step").first().click();
    assert.equal(await shown(story), first);
  }));

const positions = async (page) => (await page.locator("output").allTextContents()).map((text) => Number(text.split(" ")[2]));

for (const width of [1280, 360]) {
  const options = { viewport: { width, height: 640 } };

  test(`the next button stays in one place in a ${width}px window`, () =>
    inTab(async (page, open) => {
      for (const name of ["paused.html", "site/lessons/failover.html"]) {
        await open(name);
        await page.locator(".step").first().evaluate((step) => step.scrollIntoView({ block: "center" }));
        const button = page.getByLabel("Step forward").first();
        await button.waitFor();
        const box = await button.boundingBox();
        const steps = await page.locator(".story").first().locator(".step").count();
        for (let step = 2; step <= steps; step++) {
          await page.mouse.click(box.x + box.width / 2, box.y + box.height / 2);
          assert.deepEqual([(await positions(page))[0], await button.boundingBox()], [step, box]);
          const row = await page.locator("[aria-current]").first().boundingBox();
          assert.ok(row.y >= 0 && row.y + row.height <= box.y, `step ${step} is out of view`);
        }
      }
    }, options));

  test(`the keys step the story in view in a ${width}px window`, () =>
    inTab(async (page, open) => {
      await open("paused.html");
      await page.getByText("How mutual-exclusion breaks").click();
      await page.keyboard.press("ArrowRight");
      const opened = (await positions(page)).indexOf(2);
      assert.ok(opened > 0, "the story that was just opened did not move");
      await page.evaluate(() => document.querySelector(".story").scrollIntoView());
      await page.keyboard.press("ArrowRight");
      await page.evaluate((nth) => document.querySelectorAll(".story")[nth].scrollIntoView(), opened);
      await page.keyboard.press("ArrowRight");
      const at = await positions(page);
      assert.deepEqual([at[0], at[opened]], [2, 3]);
    }, options));
}

test("the buttons show only beside a story", () =>
  inTab(async (page, open) => {
    await open("causes.html");
    const button = page.getByLabel("Step forward").first();
    await page.locator(".step").first().scrollIntoViewIfNeeded();
    await button.waitFor();
    await page.locator("footer").scrollIntoViewIfNeeded();
    await button.waitFor({ state: "hidden" });
  }));

test("a step marks its line in the flow, and on a phone the state panel shows what it changed", () =>
  inTab(async (page, open) => {
    await open("causes.html");
    const story = page.locator(".story").first();
    await story.locator(".step").first().click();
    let scrolled = 0;
    for (let left = await story.locator(".step[data-line]").count(); left > 2; left--) {
      await page.keyboard.press("ArrowRight");
      const line = await story.locator("[aria-current]").getAttribute("data-line");
      assert.equal(await page.locator(".flow .current .number").innerText(), line);
      const changed = story.locator(".state:visible .changed");
      if (await changed.count()) {
        const [panel, change] = [await story.locator(".states").boundingBox(), await changed.first().boundingBox()];
        assert.ok(change.y >= panel.y && change.y + change.height <= panel.y + panel.height, `line ${line}`);
        scrolled += await story.locator(".states").evaluate((panel) => panel.scrollTop);
      }
    }
    assert.ok(scrolled > 0, "no change lay out of view");
  }, { viewport: { width: 360, height: 640 } }));

test("the table of faults fits 1280px, and keeps its header in view", async () => {
  for (const width of [1280, 360]) {
    await inTab(async (page, open) => {
      await open("compare.html");
      const box = page.locator(".scroll:has(.matrix)");
      assert.ok(width < 1280 || (await box.evaluate((box) => box.scrollWidth <= box.clientWidth)));
      // A narrow window scrolls the table in its box, and a wide one with the page.
      const scrolled = await box.evaluate((box) => {
        box.scrollIntoView();
        (box.scrollHeight > box.clientHeight ? box : window).scrollBy(0, 40);
        return box.querySelector("table").getBoundingClientRect().top;
      });
      assert.ok(scrolled < -10, `the table has not scrolled in ${width}px`);
      const head = await page.locator(".matrix thead th").nth(1).boundingBox();
      assert.ok(head.y >= -1, `the header is at ${head.y} in ${width}px`);
    }, { viewport: { width, height: 130 } });
  }
});

test("compare links each broken cell to its command, and marks what is safe by failing", () =>
  inTab(async (page, open) => {
    await open("compare.html");
    const dangling = (links) => links.filter((link) => !document.getElementById(link.hash.slice(1))).length;
    assert.equal(await page.locator(".matrix a").evaluateAll(dangling), 0);
    await page.getByRole("row", { name: "redisson" }).getByRole("link").first().click();
    assert.match(await page.locator(":target").innerText(), /locklab check first-come --strategy redisson/);
    await open("starved.html");
    assert.match(await page.locator(".matrix tbody tr").first().innerText(), /% of requests fail\s+\(✓\)/);
  }));

test("JUnit's XML is well formed, and a user's text stays text in it", () =>
  inTab(async (page) => {
    const names = await page.evaluate((xml) => {
      const parsed = new DOMParser().parseFromString(xml, "application/xml");
      return [...parsed.querySelectorAll("parsererror, img, failure")].map((found) => found.parentNode.getAttribute("name"));
    }, locklab(1, ...HOSTILE, "--format", "junit"));
    assert.deepEqual(names, ['한-장만<i>"하나"</i>']);
  }));

test("a story can be read without JavaScript", () =>
  inTab(async (page, open) => {
    await open("replay.html");
    assert.equal((await shown(page)).match(/member_id = /g).length, 2);
    assert.equal(await page.locator("button:visible").count(), 0);
  }, { javaScriptEnabled: false }));

test("the site leads from its table to a story, and from lesson to lesson", () =>
  inTab(async (page, open) => {
    await open("site/index.html");
    await page.getByRole("row", { name: "redlock" }).getByRole("link").first().click();
    assert.match(await page.locator("h1").innerText(), /redlock breaks .* under pause/);
    await page.getByRole("link", { name: "All lessons" }).click();
    await page.locator(".course a").first().click();
    await page.getByRole("link", { name: "Next:" }).click();
    assert.match(await page.locator("h1").innerText(), /^2\./);
  }));

test("a user's text stays text in a page", () =>
  inTab(async (page, open) => {
    await open("hostile.html");
    assert.equal(await page.evaluate(() => window.hacked), undefined);
    assert.equal(await page.locator("img, script").count(), 1);
    const text = await page.locator("main").innerText();
    assert.ok(text.includes("쿠폰 </script><img src=x onerror=hacked=1>") && text.includes('한-장만<i>"하나"</i>'), text);
  }));

test("Mermaid draws every line of a story as it was told", () =>
  inTab(async (page) => {
    await page.setContent("<main></main>");
    await page.addScriptTag({ path: here("node_modules/mermaid/dist/mermaid.min.js") });
    const few = (strategy, rest) => [`check first-come --strategy ${strategy} ${FEW} --seeds 200 --faults ${rest}`];
    const searches = [
      HOSTILE,
      [`${PAUSED} --property capacity`],
      ["check --faults crash --seeds 200 --property stocks-agree", flow("script-queue-compensation")],
      ["check --faults throw --seeds 200 --property fires-once", flow("scheduler-on-every-node")],
      few("redlock", "slow --property mutual-exclusion"),
      few("lock-table-release-joins", "none"),
      few("partitioned-queue", "pause"),
      few("pubsub-no-recheck", "none --property no-lost-wakeup"),
    ];
    // Mermaid wraps lines, and parts BEGIN and COMMIT from their neighbours.
    const squeezed = (text) => text.replace(/[\s;]/g, "").replaceAll("->", "→");
    for (const search of searches) {
      const diagram = locklab(1, ...search, "--format", "mermaid").replace(/^```.*\n/gm, "");
      const drawn = await page.evaluate(async (diagram) => {
        document.querySelector("main").innerHTML = (await mermaid.render("drawing", diagram)).svg;
        return [...document.querySelectorAll("text")].map((text) => text.textContent).join("");
      }, diagram);
      const { properties } = JSON.parse(locklab(1, ...search, "--json"));
      for (const step of properties.find((found) => found.decides && found.story).story.steps) {
        const said = step.trim().split(/ {2,}/).slice(2).join("");
        assert.ok(said && squeezed(drawn).includes(squeezed(said)), `${said}\nis not in\n${drawn}`);
      }
    }
  }));
