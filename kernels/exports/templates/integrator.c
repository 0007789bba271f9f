/*
 * A sample is integrated as thetahat does it. Classical Runge-Kutta takes as many substeps as the fastest mode needs.
 * Where that would be $most_substeps or more, Alexander's L-stable SDIRK method takes over. Either halves a substep whose error
 * is too large, down to a least length, so that the time of a call is bounded.
 */
#define TOLERANCE $tolerance
#define GAMMA $gamma
#define FAILED R(1e30)

/* A state, and then its derivatives by the state at the sample's start. Only the first `used` columns are kept up. */
typedef struct {
    real at[N][1 + N];
} point;

static void rates_at(const instance *model, const point *where, real *rates, real (*J)[N])
{
    real x[N];
    EACH(i, STATES) x[i] = where->at[i][0];
    dynamics(model, x, rates, J);
}

/* About the spectral radius of |J|, by power iteration. */
static real fastest_rate(real (*J)[N])
{
    real vector[N], product[N], growth = 1;
    if (STATES == 1) return MATH(fabs)(J[0][0]);
    EACH(i, STATES) vector[i] = 1;
    EACH(iteration, 8) {
        real size = 0;
        EACH(i, STATES) {
            product[i] = 0;
            EACH(j, STATES) product[i] += MATH(fabs)(J[i][j]) * vector[j];
            size += product[i];
        }
        if (!(size > 0)) return 0;
        EACH(i, STATES) vector[i] = product[i] / size;
        if (iteration >= 4) growth *= size;
    }
    return MATH(sqrt)(MATH(sqrt)(growth));
}

/* A state's error over what is allowed: a share of how far it moves in this sample, or rounding. */
static real excess(real start, real end, real error, real travel)
{
    const real allowed = TOLERANCE * most(travel, MATH(fabs)(end - start)) + ROUNDING * MATH(fabs)(start);
    const real ratio = error == 0 ? 0 : MATH(fabs)(error) / allowed;
    return ratio < FAILED ? ratio : FAILED;
}

/* Each method returns its error over what is allowed. If that is above 0, J belongs to the step's end. */
static real runge_kutta(const instance *model, point *now, int used, real step, real (*J)[N])
{
    static const real weights[4] = {R(1.0 / 6), R(1.0 / 3), R(1.0 / 3), R(1.0 / 6)}, ahead[4] = {R(0.5), R(0.5), 1, 0};
    const point start = *now;
    point probe = start;
    real k[4][N], last[N], worst = 0;
    int bent = 0;
    EACH(stage, 4) {
        const point from = probe;
        rates_at(model, &from, k[stage], used > 1 ? J : 0);
        EACH(i, STATES) EACH(column, used) {
            real rate = column ? 0 : k[stage][i];
            EACH(j, column ? STATES : 0) rate += J[i][j] * from.at[j][column];
            now->at[i][column] += step * weights[stage] * rate;
            probe.at[i][column] = start.at[i][column] + step * ahead[stage] * rate;
        }
    }
    EACH(i, STATES) {
        const real bend = MATH(fabs)(k[1][i] - k[2][i]) + MATH(fabs)(k[0][i] - 2 * k[2][i] + k[3][i]);
        bent |= !(bend <= 10 * TOLERANCE * most(MATH(fabs)(k[0][i]), MATH(fabs)(k[3][i])));
    }
    if (!bent) return 0;
    rates_at(model, now, last, J);
    EACH(i, STATES) {
        const real travel = step * most(most(MATH(fabs)(k[0][i]), MATH(fabs)(k[1][i])), MATH(fabs)(k[3][i]));
        const real jump = 10 * TOLERANCE * MATH(fabs)(k[0][i] - 2 * k[2][i] + k[3][i]);
        const real error = step * (MATH(fabs)(k[3][i] - last[i]) / 6 + jump);
        worst = most(worst, excess(model->x[i], now->at[i][0], error, travel));
    }
    return worst;
}

/* Applies the inverse of I - step J to `right`, by Gauss-Jordan elimination. */
static void solve(real (*J)[N], real step, point *right, int used)
{
    real M[N][N];
    EACH(i, STATES) EACH(j, STATES) M[i][j] = (real)(i == j) - step * J[i][j];
    EACH(k, STATES) {
        for (int i = k + 1; i < STATES; i++) {
            /* Adding a row with a larger entry does for a swap. */
            if (!(MATH(fabs)(M[i][k]) > 2 * MATH(fabs)(M[k][k]))) continue;
            EACH(j, STATES) M[k][j] += M[i][j];
            EACH(column, used) right->at[k][column] += right->at[i][column];
        }
        const real inverse = 1 / M[k][k];
        EACH(j, STATES) M[k][j] *= inverse;
        EACH(column, used) right->at[k][column] *= inverse;
        EACH(i, STATES) {
            const real factor = M[i][k];
            if (i == k || factor == 0) continue;
            EACH(j, STATES) M[i][j] -= factor * M[k][j];
            EACH(column, used) right->at[i][column] -= factor * right->at[k][column];
        }
    }
}

/* Solves Y = base + step f(Y) by Newton's method, and returns whether that settled. */
static int implicit_stage(const instance *model, const point *base, point *Y, int used, real step, real (*J)[N])
{
    EACH(iteration, $newton_steps) {
        point move = *base;
        real rates[N];
        int done = 1;
        rates_at(model, Y, rates, J);
        EACH(i, STATES) move.at[i][0] = base->at[i][0] + step * rates[i] - Y->at[i][0];
        solve(J, step, &move, used);
        EACH(i, STATES) {
            const real value = Y->at[i][0] + move.at[i][0];
            done &= MATH(fabs)(move.at[i][0]) <= ROUNDING * (MATH(fabs)(value) + MATH(fabs)(base->at[i][0]));
            move.at[i][0] = value;
        }
        *Y = move;
        if (done) return 1;
    }
    return 0;
}

static real sdirk(const instance *model, point *now, int used, real step, real (*J)[N], int last_resort)
{
    static const real tableau[3][2] = $tableau;
    point stages[3], Y = *now;
    real worst = 0;
    EACH(stage, 3) {
        point base = *now;
        EACH(earlier, stage) EACH(i, STATES) EACH(column, used) {
            base.at[i][column] += tableau[stage][earlier] / GAMMA * stages[earlier].at[i][column];
        }
        if (!implicit_stage(model, &base, &Y, used, GAMMA * step, J) && !last_resort) return FAILED;
        EACH(i, STATES) EACH(column, used) stages[stage].at[i][column] = Y.at[i][column] - base.at[i][column];
    }
    *now = Y;
    /* The difference from the embedded result of second order, without what is too fast to matter. */
    EACH(i, STATES) Y.at[i][0] = stages[0].at[i][0] - 2 * stages[1].at[i][0] + stages[2].at[i][0];
    solve(J, GAMMA * step, &Y, 1);
    EACH(i, STATES) {
        worst = most(worst, excess(model->x[i], now->at[i][0], Y.at[i][0], MATH(fabs)(stages[0].at[i][0]) / GAMMA));
    }
    return worst;
}

static void advance(const instance *model, real *next, real (*A)[N])
{
    const real step = R(${NAME}_SAMPLE_TIME);
    const int used = A ? 1 + STATES : 1;
    point now = {{{0}}};
    real J[N][N];
    EACH(i, STATES) {
        now.at[i][0] = model->x[i];
        now.at[i][1 + i] = 1;
    }
    rates_at(model, &now, next, J);
    const real needed = fastest_rate(J) * step / $longest_substep;
    int stiff = !(needed < $most_substeps);
    /* As shares of the sample. */
    real left = 1, longest = 1 / (real)(stiff ? $stiff_substeps : (int)needed + 1), share = longest;
    while (left > ROUNDING) {
        const point start = now;
        share = share < left ? share : left;
        int shortest = share <= (stiff ? $shortest_stiff : $shortest);
        const real error = stiff ? sdirk(model, &now, used, share * step, J, shortest)
                                 : runge_kutta(model, &now, used, share * step, J);
        if (error > 1 && !stiff && !(fastest_rate(J) * step < $longest_substep * $most_substeps)) {
            stiff = 1;
            shortest = 0;
            longest = 1 / (real)$stiff_substeps;
        }
        if (error <= 1 || shortest) {
            left = error < FAILED || isfinite(now.at[0][0]) ? left - share : 0;
            if (error < R(0.2)) share *= 2;
        } else {
            share /= 2;
            now = start;
        }
        share = share < longest ? share : longest;
    }
    EACH(i, STATES) {
        next[i] = now.at[i][0];
        EACH(j, used - 1) A[i][j] = now.at[i][1 + j];
    }
}
