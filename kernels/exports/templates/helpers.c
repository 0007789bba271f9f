/* Input i as it was `lag` samples ago, on a straight line between whole ones. NAN beyond the history. */
static real past(const instance *model, int i, real lag)
{
    if (!(lag >= 0 && lag <= HISTORY - 2)) return R(NAN);
    const int whole = (int)lag, row = model->newest + HISTORY - whole;
    const real newer = model->history[row % HISTORY][i];
    return newer + (lag - (real)whole) * (model->history[(row - 1) % HISTORY][i] - newer);
}

static int is_true(real a) { return MATH(fabs)(a) > 0; }

static real least(real a, real b) { return isnan(b) || b < a ? b : a; }

static real most(real a, real b) { return isnan(b) || b > a ? b : a; }

static real sign(real a) { return a > 0 ? 1 : a < 0 ? -1 : a; }

static real finite_or_zero(real a) { return isfinite(a) ? a : 0; }

/* It has the sign of b. */
static real modulo(real a, real b)
{
    const real rest = MATH(fmod)(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* A table is its x and then its y. It is straight between its points, and flat beyond them. */
static real look_up(const real *x, int length, real a, int wants_slope)
{
    const real *y = x + length;
    int low = 0, high = length - 1;
    if (a < x[low] || a > x[high]) return wants_slope ? 0 : y[a < x[low] ? low : high];
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        if (a >= x[middle]) low = middle;
        else high = middle;
    }
    const real slope = (y[high] - y[low]) / (x[high] - x[low]);
    return wants_slope ? slope : y[low] + slope * (a - x[low]);
}
