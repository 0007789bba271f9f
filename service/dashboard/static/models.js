// The kinds of model.

/** Their parameters mean little one by one. */
export const BLACK_BOXES = ["auto", "neural", "linear"];

/** These need nothing but the names of their signals. */
export const MODELS = {
  auto: "Find a model by itself",
  process: "Gain, time constant and dead time",
  linear: "A linear state-space model",
  regression: "A straight line, without dynamics",
};
