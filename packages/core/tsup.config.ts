import { defineConfig } from "tsup";
import { sharedBuild } from "../../scripts/build-config";

export default defineConfig({
  ...sharedBuild,
  entry: {
    index: "src/index.ts",
    provider: "src/provider/index.ts",
    "retry-policy": "src/retry-policy/index.ts",
    store: "src/store/index.ts",
    testing: "src/testing/index.ts",
    node: "src/adapters/node.ts",
    fastify: "src/adapters/fastify.ts",
    lambda: "src/adapters/lambda.ts",
    sqlite: "src/stores/sqlite/index.ts",
    postgres: "src/stores/postgres/index.ts",
    redis: "src/stores/redis/index.ts",
    opentelemetry: "src/opentelemetry/index.ts",
    "platform-node": "src/platform/node.ts",
    "platform-web": "src/platform/web.ts",
  },
  // Left for the user's runtime or bundler to resolve through `imports` in package.json.
  external: ["#platform"],
  dts: { compilerOptions: { baseUrl: ".", paths: { "#platform": ["./src/platform/node.ts"] } } },
});
