// Opens one page of the dashboard three times, and prints the milliseconds until it shows a text.

import { createRequire } from "node:module";

const [playwright, executablePath, url, token, text] = process.argv.slice(2);
const { chromium } = createRequire(import.meta.url)(playwright);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
try {
  const signedIn = { origin: new URL(url).origin, localStorage: [{ name: "conatus / token", value: token }] };
  for (let run = 0; run < 3; run++) {
    const context = await browser.newContext({ storageState: { cookies: [], origins: [signedIn] } });
    const page = await context.newPage();
    await page.goto(url, { waitUntil: "commit" });
    const timeOf = (sought) => document.body?.textContent.includes(sought) && performance.now();
    console.log(await (await page.waitForFunction(timeOf, text, { timeout: 60_000 })).jsonValue());
    await context.close();
  }
} finally {
  await browser.close();
}
