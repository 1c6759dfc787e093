// `make lint` sets NODE_PATH to where scripts/setup has put the packages. It runs tsc too, which finds undefined names.
const { configs } = require("@eslint/js");

module.exports = [configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } }];
