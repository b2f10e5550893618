export { providerBuild as default } from "../../scripts/build-config";
