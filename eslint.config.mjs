import js from "@eslint/js";
import globals from "globals";

const dashboard = "crates/admin/dashboard/**";

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  { ignores: [dashboard], languageOptions: { globals: globals.node } },
  { files: [`${dashboard}/*.js`], languageOptions: { globals: globals.browser } },
  { files: ["crates/server/**/*.js"], languageOptions: { globals: globals.browser } },
];
