// The paths are from the repository's root. Each program's files are listed again in its tsconfig.
import js from "@eslint/js";
import globals from "globals";

const rules = { ...js.configs.recommended.rules, eqeqeq: "error", "no-var": "error", "prefer-const": "error" };

export default [
  { files: ["docs/examples/*.js", "internal/page/static/*.js"], languageOptions: { globals: globals.browser }, rules },
  { files: ["docs/examples/*.mjs"], languageOptions: { globals: globals.nodeBuiltin }, rules },
];
