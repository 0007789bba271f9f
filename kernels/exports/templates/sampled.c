static void advance(const instance *model, real *next, real (*A)[N]) { dynamics(model, model->x, next, A); }
