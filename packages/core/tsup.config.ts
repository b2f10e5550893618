import { defineConfig } from "tsup";
import { sharedBuild } from "../../scripts/build-config";

export default defineConfig({
  ...sharedBuild,
  entry: {
    index: "src/index.ts",
    provider: "src/provider.ts",
    "retry-policy": "src/retry-policy.ts",
    testing: "src/testing/index.ts",
    node: "src/adapters/node.ts",
    fastify: "src/adapters/fastify.ts",
    lambda: "src/adapters/lambda.ts",
    sqlite: "src/stores/sqlite.ts",
    postgres: "src/stores/postgres.ts",
    redis: "src/stores/redis.ts",
    "platform-node": "src/platform-node.ts",
    "platform-web": "src/platform-web.ts",
  },
  // Left for the user's runtime or bundler to resolve through `imports` in package.json.
  external: ["#platform"],
  dts: { compilerOptions: { baseUrl: ".", paths: { "#platform": ["./src/platform-node.ts"] } } },
});
