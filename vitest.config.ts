import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const packages = fileURLToPath(new URL("./packages", import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      { find: "#platform", replacement: `${packages}/core/src/platform/node` },
      { find: /^@hooks\/core\/(sqlite|postgres|redis)$/, replacement: `${packages}/core/src/stores/$1` },
      { find: /^@hooks\/core\/(node|fastify|lambda)$/, replacement: `${packages}/core/src/adapters/$1` },
      { find: /^@hooks\/(\w+)(\/.+)?$/, replacement: `${packages}/$1/src$2` },
    ],
  },
  test: {
    include: ["packages/{core,bottari,finchnode,examples}/{src,test}/**/*.test.ts"],
    globalSetup: "packages/core/test/support/global-setup.mjs",
    // The last release, built in .cache, must import its own packages and not these sources.
    server: { deps: { external: [/\/\.cache\//] } },
    testTimeout: 60_000,
    hookTimeout: 60_000,
    typecheck: {
      include: ["packages/{core,bottari,finchnode}/src/**/*.test-d.ts"],
      tsconfig: "tsconfig.type-tests.json",
    },
  },
});
