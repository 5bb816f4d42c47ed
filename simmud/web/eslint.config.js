import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    rules: {
      // tsc knows the globals of browsers and of Node.js.
      "no-undef": "off",
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"].map((property) => ({
          property,
          message: "Text from peers must stay text.",
        })),
      ],
    },
  },
];
