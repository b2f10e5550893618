import { expect, onTestFinished, test, vi } from "vitest";
import { proxyVariable } from "./node-proxy";

test.each([
  ["*", "https://api.test", false],
  ["other.test, *", "https://api.test", false],
  ["other.test API.test", "https://api.test", false],
  ["api.test", "https://eu.api.test", false],
  [".api.test", "https://api.test", false],
  ["*.api.test", "https://eu.api.test", false],
  ["api.test:443", "https://api.test", false],
  ["api.test:8080", "http://api.test:8080", false],
  ["2001:db8::1", "https://[2001:db8::1]", false],
  ["[2001:db8::1]:80", "http://[2001:db8::1]", false],
  ["api.test:80", "https://api.test", true],
  ["api.test", "https://myapi.test", true],
  ["", "https://api.test.", true],
])("with NO_PROXY=%j, whether %s is proxied is %s", (hosts, url, isProxied) => {
  onTestFinished(vi.unstubAllEnvs);
  for (const name of ["http_proxy", "https_proxy"]) vi.stubEnv(name, "proxy.test:3128");
  vi.stubEnv("no_proxy", undefined);
  vi.stubEnv("NO_PROXY", hosts);
  expect(proxyVariable(new URL(url)) !== undefined).toBe(isProxied);
});
