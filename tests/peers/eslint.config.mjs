// For all the JavaScript in the repository. Paths start at its root.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".peers/", "target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { files: ["**/*.mjs", "tests/**/*.js"], languageOptions: { globals: globals.node } },
  {
    files: ["src/admin/web/**", "tests/peers/page/**"],
    languageOptions: { globals: globals.browser },
  },
];
