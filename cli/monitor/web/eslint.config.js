// Lints the page with its types in view, so that no value of type `any` gets by.

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(js.configs.recommended, typescript.configs.recommendedTypeChecked, {
  languageOptions: { parserOptions: { projectService: true } },
  rules: {
    eqeqeq: "error",
    "prefer-const": "error",
    // `tsc` checks this, and knows the browser's names.
    "no-undef": "off",
  },
});
