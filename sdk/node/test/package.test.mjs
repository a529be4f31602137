// Installs the tarball outside the checkout, and uses it as the docs say.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cpSync, existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { clusterFor, ROOT, SDK, tempFolder } from "./support/common.mjs";

const TSC = join(SDK, "node_modules/.bin/tsc");

/** The `js` and `ts` blocks of a page. A comment after `console.log(…);` is what it must print. */
function samplesOf(page) {
  const text = existsSync(join(ROOT, page)) ? readFileSync(join(ROOT, page), "utf8") : "";
  return [...text.matchAll(/^```(js|ts)\n(.*?)^```$/gms)].map(
    ({ 1: language, 2: source, index }) => ({
      place: `${page}:${text.slice(0, index).split("\n").length}`,
      language,
      source,
      printed: [...source.matchAll(/console\.log\(.*\); *\/\/ (.*)/g)].map((match) => match[1]),
    }),
  );
}

test("the installed package", async (t) => {
  const project = tempFolder(t);
  const run = async (program, args, env) => {
    const options = { cwd: project, env: { ...process.env, ...env } };
    const failed = (error) => assert.fail(`${error.message}\n${error.stdout}`);
    return (await promisify(execFile)(program, args, options).catch(failed)).stdout;
  };
  const runBesideDaemon = async (t, file) => {
    const { node } = await clusterFor(t);
    return (await run(process.execPath, [file], { RAFTSIDECAR_SOCKET: node.socket }))
      .trimEnd()
      .split("\n");
  };

  // Packed from a copy with no scripts, since a build would rewrite files that other tests are loading.
  const copy = tempFolder(t);
  const { scripts: _, ...manifest } = JSON.parse(readFileSync(join(SDK, "package.json"), "utf8"));
  cpSync(join(SDK, "lib"), join(copy, "lib"), { recursive: true });
  writeFileSync(join(copy, "package.json"), JSON.stringify(manifest));
  writeFileSync(join(project, "package.json"), '{ "private": true }');
  const tarball = (await run("npm", ["pack", "--silent", copy])).trim();
  await run("npm", ["install", "--offline", "--no-audit", `./${tarball}`]);
  symlinkSync(join(SDK, "node_modules/@types"), join(project, "node_modules/@types"));

  const samples = [...samplesOf("README.md"), ...samplesOf("docs/node.md")];
  assert.ok(samples.length > 5);
  const files = samples.map(({ language }, i) => `sample${i}.m${language}`);
  for (const [i, { source }] of samples.entries()) writeFileSync(join(project, files[i]), source);

  await t.test("types check calls, and the TypeScript samples compile", async () => {
    cpSync(join(SDK, "test/types"), project, { recursive: true });
    const sources = ["calls.mts", "required.cts", ...files.filter((file) => file.endsWith("ts"))];
    assert.equal(
      await run(TSC, [
        "--strict",
        "--module",
        "node16",
        "--target",
        "es2022",
        "--types",
        "node",
        ...sources,
      ]),
      "",
    );
  });

  for (const [i, { place, printed }] of samples.entries()) {
    await t.test(`the sample at ${place} runs`, async (t) => {
      const lines = await runBesideDaemon(t, `sample${i}.mjs`);
      if (printed.length > 0) assert.deepEqual(lines, printed);
    });
  }

  await t.test("require gives the same module as import, and runs the first sample", async (t) => {
    const [{ source, printed }] = samplesOf("docs/node.md");
    const program = `(async () => {
      ${source.replace(/import (.*) from (".*");/, "const $1 = require($2);")}
      console.log((await import("raftsidecar")).context === require("raftsidecar").context);
    })();`;
    writeFileSync(join(project, "required.cjs"), program);
    assert.deepEqual(await runBesideDaemon(t, "required.cjs"), [...printed, "true"]);
  });
});
