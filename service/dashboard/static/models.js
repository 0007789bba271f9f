// The kinds of model that need nothing but the names of their signals.

export const MODELS = {
  auto: "Find a model by itself",
  regression: "A straight line, without dynamics",
};
